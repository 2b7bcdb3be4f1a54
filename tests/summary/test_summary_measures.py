"""The figures of `depthmark summarize`, on a made-up face whose movements are known."""

from dataclasses import replace

import numpy as np
import pytest
from acted import AT_REST_MM, IRISES_MM, face_at, held, palsy, results_of, save
from pytest import approx

from depthmark.summary.run import measure_study


def summary_of(folder, results, **options):
    (take,) = measure_study([save(folder / "take.npz", results, **options)]).takes
    return take, {event.label: event for event in take.events}


def values(event, *columns):
    return [event.estimates[column].value for column in columns]


def sides(event, column):
    return values(event, f"right_{column}", f"left_{column}")


@pytest.fixture
def results():
    return results_of(*palsy())


@pytest.mark.parametrize(("noise_mm", "rate_hz"), [(0, 30), (0.25, 30), (0.25, 90), (0.1, 20)])
def test_every_movement_is_measured_on_its_own_side(tmp_path, noise_mm, rate_hz):
    _, events = summary_of(tmp_path, results_of(*palsy(noise_mm, rate_hz)))
    within_mm = 0.01 + 1.2 * noise_mm
    smile, brows, close, blinks, pa = (events[n] for n in "smile brows close blinks pa".split())
    assert sides(smile, "mouth_corner_excursion_mm") == approx([10, 4], abs=within_mm)
    assert sides(smile, "brow_excursion_mm") == approx([0, 0], abs=within_mm)
    assert sides(brows, "brow_excursion_mm") == approx([8, 2], abs=within_mm)
    assert values(smile, "mouth_corner_excursion_ratio") == approx([0.4], abs=0.03)
    assert values(brows, "brow_excursion_ratio") == approx([0.25], abs=0.03)
    assert "brow_excursion_ratio" not in smile.estimates
    speed = smile.estimates["right_mouth_corner_peak_speed_mm_s"]
    assert speed.value == approx(10 * np.pi / 2 / 0.3, abs=1 + 80 * noise_mm)
    assert abs(speed.value - 10 * np.pi / 2 / 0.3) < 2 * speed.sd

    assert sides(events["rest"], "eye_opening_mm") == approx([10, 10], abs=within_mm)
    assert sides(close, "eye_closure_gap_mm") == approx([0, 3], abs=within_mm)
    assert sides(close, "blink_count") == sides(smile, "blink_count") == [0, 0]
    assert "right_blink_completeness" not in close.estimates
    assert sides(blinks, "blink_count") == [3, 0]
    assert sides(blinks, "blink_completeness") == approx([1, 0.12], abs=0.001 + noise_mm / 4)
    assert sides(blinks, "eye_closure_gap_mm") == approx([0, 8.8], abs=1.5 * within_mm)

    assert pa.repetition_signal == "mouth_opening"
    assert values(pa, "repetition_rate_hz") == approx([4.3], abs=0.03)
    assert values(pa, "repetition_count") == [13]
    assert values(pa, "repetition_cv")[0] < 0.04
    assert sides(pa, "lower_lip_excursion_mm") == approx([9, 9], abs=0.1 + 2 * noise_mm)
    assert sides(pa, "lower_lip_peak_speed_mm_s") == approx([9 * np.pi * 4.3] * 2, rel=0.15)
    assert not any(event.repetition_signal for event in events.values() if event is not pa)
    assert all(np.isfinite(each.sd) for e in events.values() for each in e.estimates.values())
    assert all(event.counts["usable_fraction"] == 1 for event in events.values())


def test_an_irregular_rhythm_that_fades_keeps_all_its_repetitions(tmp_path):
    time_s, intervals_s = np.arange(180) / 30, np.tile([0.3, 0.5], 6)
    points_mm = np.tile(AT_REST_MM, (180, 1, 1))
    for n, at_s in enumerate(0.5 + np.r_[0, np.cumsum(intervals_s)]):
        points_mm[:, 66, 1] += (10 - n / 2) * held(time_s, at_s, at_s + 0.28, 0.14)
    _, events = summary_of(tmp_path, results_of(time_s, points_mm), events=None)
    figures = values(
        events["whole take"], "repetition_count", "repetition_rate_hz", "repetition_cv"
    )
    assert figures == approx([13, 2.5, intervals_s.std(ddof=1) / 0.4], abs=0.02)


def test_the_resting_asymmetry_and_emotrics_follow_their_definitions(tmp_path):
    points_mm = AT_REST_MM.copy()
    eye_y, middle_x = IRISES_MM[:, 1].mean(), IRISES_MM[:, 0].mean()
    points_mm[17:22, 1], points_mm[22:27, 1] = eye_y - 24, eye_y - 21
    points_mm[48:68, 1] = eye_y + 70
    points_mm[[48, 54], :2] = (middle_x - 24, eye_y + 63), (middle_x + 24, eye_y + 77)
    points_mm[[60, 64, 65, 66, 67], 1] += [2, 2, 4, 4, 4]
    points_mm[[60, 64], 0] = points_mm[[61, 63], 0] = points_mm[[67, 65], 0] = -23, 23
    points_mm[[60, 64], 0] = -24, 24
    for eye, (x, y, _), upper_mm in (
        (slice(36, 42), IRISES_MM[0], 3),
        (slice(42, 48), IRISES_MM[1], 6),
    ):
        across = np.array([-1, -0.5, 0.5, 1, 0.5, -0.5])  # Each lid is a parabola over its iris.
        heights_mm = (1 - across**2) * [0, -upper_mm, -upper_mm, 0, 7, 7]
        points_mm[eye, :2] = np.c_[x + 14 * across, y + heights_mm]
    results = results_of(np.arange(30) / 30, [points_mm] * 30)
    rest = summary_of(tmp_path, results, events="label,start_s,end_s\nRest,0,1")[1]["Rest"]
    assert sides(rest, "brow_height_mm") == approx([24, 21], abs=0.1)
    assert sides(rest, "mrd1_mm") == approx([3, 6], abs=0.05)
    assert sides(rest, "mrd2_mm") == approx([7, 7], abs=0.05)
    assert sides(rest, "commissure_excursion_mm") == approx([25, 25], abs=0.1)
    assert sides(rest, "smile_angle_deg") == approx([106.3, 73.7], abs=0.2)
    assert sides(rest, "dental_show_mm") == approx([4, 4], abs=0.1)
    parts = ("mouth_corner", "brow", "eye_opening")
    assert values(rest, *(f"rest_{p}_asymmetry_mm" for p in parts)) == approx(
        [-14, -3, 2.25], abs=0.1
    )


def test_a_wild_frame_is_neither_an_excursion_nor_a_speed(tmp_path, results):
    results[100].faces[0].points_head_mm[48] += 20
    brows = summary_of(tmp_path, results)[1]["brows"]
    assert sides(brows, "mouth_corner_excursion_mm") == approx([0, 0], abs=0.01)
    assert sides(brows, "mouth_corner_peak_speed_mm_s") == approx([0, 0], abs=0.01)


def test_spikes_that_recur_in_a_held_smile_do_not_set_its_peak(tmp_path, results):
    for result in results[48:75:6]:
        result.faces[0].points_head_mm[54, 2] += 3
    smile = summary_of(tmp_path, results)[1]["smile"]
    assert sides(smile, "mouth_corner_excursion_mm") == approx([10, 4], abs=0.01)


def test_spikes_that_recur_are_no_rhythm(tmp_path, results):
    for result in results[95:145:10]:
        result.faces[0].points_head_mm[66, 1] += 3
    assert summary_of(tmp_path, results)[1]["brows"].repetition_signal == ""


@pytest.mark.parametrize("rate_hz", [5.2, 6.1, 7.3, 7.6, 8.4])
def test_fast_speech_is_not_taken_for_spikes(tmp_path, rate_hz):
    time_s, points_mm = np.arange(120) / 30, np.tile(AT_REST_MM, (120, 1, 1))
    points_mm[:, 66, 1] += 8 * np.sin(np.pi * rate_hz * time_s) ** 2
    whole = summary_of(tmp_path, results_of(time_s, points_mm), events=None)[1]["whole take"]
    assert values(whole, "repetition_rate_hz") == approx([rate_hz], abs=0.05)


def test_faces_that_are_more_than_a_little_doubtful_are_left_out_with_a_note(tmp_path, results):
    for n, result in enumerate(results):
        result.faces[0].score = 0.85 if n < 195 else 0.75
    take, events = summary_of(tmp_path, results)
    assert [events[label].counts["frames_low_score"] for label in ("smile", "pa")] == [0, 90]
    assert take.notes == ["In 50% of its frames, the face's score is under --min-score."]


def test_unusable_frames_are_left_out_and_counted(tmp_path, results):
    for result in results[50:62]:
        result.faces[0].points_head_mm += 30
    for result in results[50:55]:
        result.faces[0].score = 0.2
    for result in results[55:62]:
        result.faces[0].visible = np.arange(68) < 17
    results[62].faces = results[63].faces = []
    results[64].faces[0].points_head_mm = None
    del results[65:68]
    smile = summary_of(tmp_path, results)[1]["smile"]
    causes = ("", "_missing", "_no_face", "_no_depth", "_low_score", "_hidden")
    assert [smile.counts[f"frames{cause}"] for cause in causes] == [60, 3, 2, 1, 5, 7]
    assert smile.counts["usable_fraction"] == approx(42 / 60)
    assert sides(smile, "mouth_corner_excursion_mm") == approx([10, 4], abs=0.01)
    assert sides(smile, "mouth_corner_peak_speed_mm_s") == approx([52, 21], abs=1)


def test_a_figure_with_too_few_frames_is_empty(tmp_path, results):
    for result in results[35:88]:
        result.faces[0].visible = np.arange(68) != 54
    events = "label,start_s,end_s\nrest,0,1\nsmile,1,3\nbrief,4,4.1\nlater,100,102\n"
    take, events = summary_of(tmp_path, results, events=events)
    smile = events["smile"]
    assert values(smile, "right_mouth_corner_excursion_mm") == approx([10], abs=0.01)
    assert not [name for name in smile.estimates if name.startswith(("left_mouth", "mouth_c"))]
    assert smile.counts["left_mouth_corner_usable_fraction"] == approx(7 / 60)
    for label in ("brief", "later"):
        assert all(name.startswith("rest_") for name in events[label].estimates)
    assert events["later"].counts["frames_missing"] == 60
    assert "later at 100 s" in take.notes[0]


def test_without_usable_rest_nothing_is_measured_from_it(tmp_path, results):
    for result in results[:30]:
        result.faces = []
    take, events = summary_of(tmp_path, results)
    assert "right_mouth_corner_excursion_mm" not in events["smile"].estimates
    assert sides(events["close"], "eye_closure_gap_mm") == approx([0, 3], abs=0.01)
    assert "at rest" in take.notes[0]


def test_without_events_the_whole_take_is_measured_from_its_median(tmp_path, results):
    take, events = summary_of(tmp_path, results, events=None)
    assert (take.reference, list(events)) == ("median", ["whole take"])
    assert events["whole take"].counts["frames"] == len(results)
    assert sides(events["whole take"], "mouth_corner_excursion_mm") == approx([10, 4], abs=0.01)


def test_lids_and_brows_that_only_depth_saw_are_empty(tmp_path, results):
    for result in results:
        result.faces[0].route = "depth"
    take, events = summary_of(tmp_path, results)
    assert not [n for n in events["smile"].estimates if "brow" in n or "eye" in n or "blink" in n]
    assert sides(events["smile"], "mouth_corner_excursion_mm") == approx([10, 4], abs=0.01)
    assert "depth alone" in take.notes[0]


def test_the_nearest_person_is_followed_across_a_change_of_id(tmp_path, results):
    for n, result in enumerate(results):
        patient = replace(result.faces[0], id=4 if n < 200 else 7)
        behind = face_at(AT_REST_MM, position_mm=(200, 0, 1100), id=1)
        passing = face_at(AT_REST_MM + 9, position_mm=(-300, 0, 400), id=5)
        result.faces = [behind, passing if 60 <= n < 66 else patient]
    take, events = summary_of(tmp_path, results)
    assert take.face_ids == (4, 7) and "--face-id" in take.notes[0]
    assert sides(events["smile"], "mouth_corner_excursion_mm") == approx([10, 4], abs=0.01)
    assert events["smile"].counts["frames_no_face"] == 6
    assert values(events["pa"], "repetition_count") == [13]
    (other,) = measure_study([tmp_path / "take.npz"], face_ids=[1]).takes
    assert sides(other.events[1], "mouth_corner_excursion_mm") == approx([0, 0], abs=0.01)


def test_each_camera_is_a_take_with_its_own_events(tmp_path):
    time_s, points_mm = palsy()
    cameras = results_of(time_s, points_mm, "=a"), results_of(time_s + 5, points_mm, "b")
    events = "label,start_s,end_s,source\nrest,0,1,'=a\nrest,5,6,b\nsmile,1,3,'=a\nsmile,6,8,b\n"
    both = [result for pair in zip(*cameras, strict=True) for result in pair]
    takes = measure_study([save(tmp_path / "two.csv", both, events)]).takes
    assert [(take.source, len(take.events)) for take in takes] == [("=a", 2), ("b", 2)]
    for take in takes:
        assert sides(take.events[1], "mouth_corner_excursion_mm") == approx([10, 4], abs=0.01)
