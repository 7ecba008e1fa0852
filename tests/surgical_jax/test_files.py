import pytest

from surgical_jax.errors import UserError
from surgical_jax.reports.page import Card, Page
from surgical_jax.storage import files
from surgical_jax.storage.files import whole_directory


def test_an_interrupted_folder_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), whole_directory(tmp_path / "out") as draft:
        (draft / "half").touch()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_overwriting_is_asked_for_and_spares_other_files(tmp_path):
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "result").write_text("old")
    with pytest.raises(UserError, match="--overwrite"), whole_directory(tmp_path):
        pass
    with whole_directory(tmp_path, overwrite=True) as draft:
        (draft / "result").write_text("new")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {"notes": "mine", "result": "new"}


def test_text_stays_text_in_every_block_of_a_page():
    text = '"><script>'
    page = Page(text, text)
    for block in (page.heading, page.paragraph, page.notice, page.code):
        block(text)
    page.table([text], [[text]])
    page.figure(b"", text)
    page.gallery([Card([], {text: text}, text)])
    assert "<script" not in page.render()
    assert page.render().count("&lt;script&gt;") == 14


def test_two_tasks_may_claim_a_new_folder_at_the_same_moment(tmp_path, monkeypatch):
    def after_the_other_task_s_mark(folder):
        (folder / ".study").touch()
        return True

    monkeypatch.setattr(files, "holds_anything", after_the_other_task_s_mark)
    files.claim_folder(tmp_path, "study", "")
    with pytest.raises(UserError, match="no demo made it"):
        files.claim_folder(tmp_path, "demo", "")
