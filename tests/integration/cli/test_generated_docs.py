"""Generated documentation pages are up to date."""

import runpy

from support.harness import EXECUTABLE, ROOT


def test_operator_list_is_up_to_date():
    script = runpy.run_path(str(ROOT / "tools/list_operators.py"))
    assert script["PAGE"].read_text() == script["page"](EXECUTABLE), "run: python tools/list_operators.py"
