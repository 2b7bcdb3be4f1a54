// Prints each nose tip, using only docs/wire-format.md.
// Start `depthmark live`, then: npm install && node subscribe.mjs [ENDPOINT]
import { decode } from "@msgpack/msgpack";
import { Subscriber } from "zeromq";

const TOPIC = "result ";
const NOSE_TIP = 30;

const socket = new Subscriber();
socket.subscribe(TOPIC);
socket.connect(process.argv[2] ?? "tcp://127.0.0.1:5556");

for await (const [message] of socket) {
  const result = decode(message.subarray(TOPIC.length));
  for (const face of result.faces) {
    console.log(result.frame_index, face.id, JSON.stringify(face.points_mm?.[NOSE_TIP] ?? null));
  }
}
