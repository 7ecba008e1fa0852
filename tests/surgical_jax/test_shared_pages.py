import pytest

from surgical_jax.reports.page import Card, Page, without_folders


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{}/a.mp4 and/or {}/b c.srt, line 3: cut.", "a.mp4 and/or b c.srt, line 3: cut."),
        ("data.path = '{}/records/'", "data.path = 'records/'"),
        ("--model={}/gone/model (`{}/vit`)", "--model=model (`vit`)"),
        ("/another/machine/records", "records"),
        ("12 /ml/min, a / b, 1/2/3/4, google/vit, https://a.org/b/c/d", None),
    ],
)
def test_only_the_last_name_of_a_path_is_kept(tmp_path, text, expected):
    folder = tmp_path / "Jane O'Roe (1950)" / "day 1"
    folder.mkdir(parents=True)
    assert without_folders(text.replace("{}", str(folder))) == (expected or text)


def test_no_block_of_a_page_holds_an_absolute_path(tmp_path):
    text = f"From {tmp_path}/case.mp4"
    page = Page(text, text)
    for block in (page.heading, page.paragraph, page.notice, page.code):
        block(text)
    page.table([text], [[text, tmp_path / "case.mp4"]])
    page.figure(b"\xff\xd8\xff" * 9, text)
    page.gallery([Card([], {"Video": text})])
    rendered = page.render()
    assert tmp_path.name not in rendered and rendered.count("case.mp4") >= 11
    assert "base64," + "/9j/" * 9 in rendered
