"""Small files for the tests of question data."""

import json

import numpy as np
from PIL import Image

from pitvqa_jax.commands import main


def picture(path, shade=0, size=(16, 12)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (shade,) * 3).save(path)
    return path


def text_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def json_lines(path, rows):
    return text_file(path, "".join(json.dumps(row) + "\n" for row in rows))


def film(path, frames):
    """An H.264 video of one frame a second."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=1, options={"crf": "10"})
        stream.height, stream.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(frame), "rgb24")))
        container.mux(stream.encode())
    return path


def pitvqa_json(capsys, *words):
    assert main([*map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def pitvqa_error(capsys, *words):
    assert main([*map(str, words)]) == 2
    return capsys.readouterr().err
