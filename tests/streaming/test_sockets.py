import asyncio
from contextlib import closing

from helpers import result_with, wait_until

from depthmark import Subscriber
from depthmark.streaming.keys import make_keys
from depthmark.streaming.publisher import Publisher
from depthmark.streaming.sockets import Server


def test_keys_work_where_asyncio_cannot_watch_sockets_as_on_windows(tmp_path, monkeypatch):
    def refuse(*_):
        raise NotImplementedError

    monkeypatch.setattr(asyncio.SelectorEventLoop, "add_reader", refuse)
    make_keys(tmp_path, ["listed", "former"])
    (tmp_path / "engine" / "clients" / "former.key").write_text("damaged")
    with closing(Server(tmp_path / "engine")) as server:
        publisher = Publisher(server, "tcp://127.0.0.1:*")
        with Subscriber(publisher.endpoint, keys=tmp_path / "former") as former:
            assert not publisher.was_subscribed(0.5)
            with Subscriber(publisher.endpoint, keys=tmp_path / "listed") as listed:
                wait_until(publisher.was_subscribed, 20)
                publisher.publish_result(result_with(index=7), 0)
                assert (listed.recv(20).frame_index, former.recv(0.2)) == (7, None)
