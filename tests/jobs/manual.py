import re

from tests.support.processes import ROOT


def example(page, name):
    """The code block of a page under docs/ whose first line is `# name`."""
    text = (ROOT / "docs" / page).read_text()
    (block,) = re.findall(rf"^```\w+\n(# {re.escape(name)}\n.*?)^```$", text, re.DOTALL | re.MULTILINE)
    return block
