import runpy
from pathlib import Path


def test_the_language_reference_lists_what_the_code_has():
    reference = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "reference.py"))
    page = reference["PAGE"].read_text(encoding="utf-8")
    assert page == reference["current_page"](), "Run python docs/reference.py"
    assert "`log_softmax(x)`" in page and "`delta=1`" in page
