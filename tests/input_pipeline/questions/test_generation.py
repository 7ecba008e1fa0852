import csv
import io
import json

import numpy as np
import pytest
from PIL import Image, ImageFilter

from input_pipeline.questions.frames import frame_fault
from input_pipeline.questions.generation import generate_questions
from input_pipeline.questions.manifest import read_manifest
from input_pipeline.questions.procedure import load_procedure
from input_pipeline.questions.tables import find_tables, read_seconds
from surgical_jax.errors import UserError
from surgical_jax.media.images import read_image
from tests.support.question_samples import film, pitvqa_error, pitvqa_json, text_file

STEPS = """int_video,int_time,str_step,int_step,
1,0,operation_not_started,-1,
1,1,nasal_corridor_creation,1,0
1,4,Tumour excision,7,
1,6,operation_ended,-1,
""".replace("\n", "\r\n")
INSTRUMENTS = """int_time,str_instrument1,str_instrument2,pos_instrument1,pos_instrument2
0,suction,no_secondary_instrument,1,
1,no_visible_instrument,no_secondary_instrument,3,
2,out_of_patient,no_secondary_instrument,,
3,occluded_image_inside_patient,no_secondary_instrument,,
4,ring_curette,suction,3,3.0
5,cottle,suction,,top left
6,suction,no_secondary_instrument,1,
"""
PROCEDURE = """
steps = [{ phase = "early", name = "Open_up", activity = "cutting" }]
[[templates]]
type = "step"
question = "Now?"
answer = "{step}, then {next_step}"
key = "{step}"
"""


def tables(folder, name="01", steps=STEPS, instruments=INSTRUMENTS):
    text_file(folder / f"tables/steps_csv/steps_{name}.csv", steps)
    text_file(folder / f"tables/instruments_csv/instruments_{name}.csv", instruments)
    return folder / "tables"


def keys(frame, category):
    return [pair.key for pair in frame.pairs if pair.type == category]


def textured(seed=0):
    noise = np.random.default_rng(seed).integers(40, 220, (64, 112, 3), np.uint8)
    return np.asarray(Image.fromarray(noise).resize((448, 256), Image.Resampling.BICUBIC))


def blurred(frame, sigma):
    buffer = io.BytesIO()
    Image.fromarray(frame).filter(ImageFilter.GaussianBlur(sigma)).save(buffer, "JPEG", quality=85)
    return read_image(buffer.getvalue())


@pytest.mark.parametrize("out", ["q.jsonl", "q.csv"])
def test_tables_become_pairs_in_six_categories(tmp_path, capsys, out):
    tables(tmp_path, "02")
    result = pitvqa_json(capsys, "questions", tables(tmp_path), "--out", tmp_path / out)
    assert (result["frames"], result["several_answers"]) == ({"train": 4, "validation": 4}, 2)
    frames = read_manifest(tmp_path / out).frames
    assert result["written"] == sum(len(frame.pairs) for frame in frames)
    assert [frame.name for frame in frames[:4]] == [
        f"images/video_01/0000{n}.png" for n in (1, 3, 4, 5)
    ]
    empty, _, crowded, single = frames[:4]
    assert keys(empty, "step") == ["nasal corridor creation", "anterior sphenoidotomy"]
    assert (keys(empty, "quantity"), keys(empty, "instrument")) == (["zero"], [])
    assert keys(crowded, "phase") == ["sellar", "closure"]
    assert keys(crowded, "instrument") == ["ring curette", "suction"]
    assert keys(crowded, "activity") == ["taking out the tumour"] * 3
    assert (keys(single, "quantity"), keys(single, "position")) == (["one"], ["top left"])
    assert "--overwrite" in pitvqa_error(
        capsys, "questions", tmp_path / "tables", "--out", tmp_path / out
    )


def test_steps_out_of_order_are_taken_by_time_with_a_warning(tmp_path, caplog):
    folder = tables(tmp_path, steps="int_time,str_step\n0,sellotomy\n5,haemostasis\n4,durotomy\n")
    seconds = read_seconds(find_tables(folder)["video_01"], load_procedure("pituitary"))
    assert [second.step.name for second in seconds[2:5]] == ["sellotomy", "durotomy", "haemostasis"]
    assert "steps_01.csv, line 4 goes back" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": STEPS.replace("Tumour", "Tumor")}, "line 4: Unknown step 'tumor excision'. Did"),
        ({"instruments": INSTRUMENTS.replace("3.0", "9")}, "line 6: Unknown position '9'"),
        ({"instruments": INSTRUMENTS + "5,suction,,2,\n"}, "line 9 contradicts"),
        ({"instruments": INSTRUMENTS + "7.5,suction,,2,\n"}, "line 9: int_time must be a whole"),
        ({"instruments": INSTRUMENTS + "7,,,2,\n"}, "line 9 has a position without"),
        ({"steps": "int_time,str_step\n"}, "no second inside the operation"),
    ],
)
def test_a_bad_table_is_skipped_with_its_line(tmp_path, change, message):
    with pytest.raises(UserError, match="Nothing was usable"):
        generate_questions(tables(tmp_path, "02", **change), tmp_path / "q.jsonl")
    result = generate_questions(tables(tmp_path), tmp_path / "q.jsonl")
    assert result["operations"] == {"train": ["video_01"]}
    assert message in result["skipped"][0]["reason"]


def test_videos_give_cropped_frames_and_a_list_of_those_dropped(tmp_path):
    sharp, red = textured(), np.full((256, 448, 3), (170, 20, 20), np.uint8)
    film(tmp_path / "videos/video01.mp4", [red, blurred(sharp, 4), sharp, sharp, sharp, red])
    film(tmp_path / "videos/2.mp4", [red, sharp])
    for name in ("01", "02", "03"):
        folder = tables(tmp_path, name)
    result = generate_questions(folder, tmp_path / "q.jsonl", videos=tmp_path / "videos")
    frames = read_manifest(tmp_path / "q.jsonl").frames
    assert [frame.name for frame in frames] == [
        "q-frames/kept/video_01/00004.jpg",
        "q-frames/kept/video_02/00001.jpg",
    ]
    difference = read_image(frames[0].path).mean(-1) - sharp[18:245, 103:327].mean(-1)
    assert abs(difference).mean() < 4
    dropped = list(csv.DictReader((tmp_path / "q-frames/dropped.csv").read_text().splitlines()))
    assert [row["reason"] for row in dropped] == ["blurred", "occluded", "occluded"] + [
        "unreadable"
    ] * 3
    assert (tmp_path / "q-frames" / dropped[0]["image"]).is_file()
    assert [item["source"] for item in result["skipped"]] == [
        "video_03",
        str(tmp_path / "videos/2.mp4"),
    ]


def test_a_lab_describes_its_own_procedure(tmp_path):
    procedure = text_file(tmp_path / "mine.toml", ('end = "home"' + PROCEDURE).encode("utf-8-sig"))
    folder = tables(tmp_path, "Ann", "int_time,str_step\n0:06,open up\n")
    generate_questions(
        folder, tmp_path / "out/q.jsonl", procedure=procedure, images=tmp_path / "pics"
    )
    assert json.loads((tmp_path / "out/q.jsonl").read_text()) == {
        "image": "../pics/Ann/00006.png",
        "question": "Now?",
        "answer": "open up, then home",
        "type": "step",
        "key": "open up",
        "operation": "Ann",
        "split": "train",
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{next_step}", "{next_stop}", "Did you mean 'next_step'"),
        ("{next_step}", "{step.__class__}", "Unknown fact"),
        ("{next_step}", "{step:>999999}", "name alone"),
        ("{next_step}", "{next_step", "do not pair up"),
        ('key = "{step}"', 'key = "{phase}"', "must state its key"),
        (', activity = "cutting"', "", "Entry 1 of steps needs activity"),
        ("steps =", "stages =", "Unknown key 'stages'"),
        ("steps =", "steps", "not valid TOML"),
        ("steps =", "crop = [295, 50, 935, 690]\nsteps =", "fractions"),
        ("steps =", "format_version = 2\nsteps =", "Upgrade"),
    ],
)
def test_a_mistake_in_a_procedure_is_named(tmp_path, old, new, message):
    with pytest.raises(UserError, match=f"mine.toml.*{message}"):
        load_procedure(text_file(tmp_path / "mine.toml", PROCEDURE.replace(old, new)))


def test_blur_is_told_in_dim_light_in_one_direction_and_inside_a_sharp_circle():
    sharp = textured()
    outside = np.hypot(*np.ogrid[-128:128, -224:224]) > 126
    smeared = np.asarray(Image.fromarray(sharp).filter(ImageFilter.BoxBlur((8, 0))))
    assert frame_fault(sharp) == frame_fault(sharp // 3) == ""
    assert frame_fault(smeared) == frame_fault(blurred(sharp, 3) * ~outside[..., None]) == "blurred"
    assert frame_fault(smeared, min_sharpness=0) == ""
    assert frame_fault(sharp // 20) == "occluded"


@pytest.mark.parametrize("stride", [12, pytest.param(1, marks=pytest.mark.full)])
def test_real_frames_are_kept_and_their_blurred_copies_dropped(real_data, stride):
    files = sorted(real_data.glob("cholect50/videos/*/*.jpg"))[::stride]
    kept = np.mean(
        [
            [not frame_fault(copy) for copy in (frame, blurred(frame, 2), blurred(frame, 5))]
            for frame in map(read_image, files)
        ],
        axis=0,
    )
    assert kept[0] >= 0.9 and kept[1:].max() <= 0.01


def test_the_real_tables_give_the_published_frame_counts(real_data):
    procedure = load_procedure("pituitary")
    frames = {
        name: len(read_seconds(found, procedure))
        for name, found in find_tables(real_data / "pitvqa-tables").items()
    }
    assert (sum(frames.values()), min(frames.values()), max(frames.values())) == (
        109_173,
        2443,
        7179,
    )
    assert sum(frames[f"video_{name}"] for name in procedure.validation) == 24_767
