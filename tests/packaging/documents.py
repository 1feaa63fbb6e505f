"""The code blocks of the docs, each known by the comment on its first line."""

import re

from tests.support.processes import ROOT


def named_blocks(document):
    text = (ROOT / document).read_text()
    return dict(re.findall(r"^```\w+\n\{?# (.+?)(?: #\})?\n(.*?)^```", text, re.MULTILINE | re.DOTALL))


def deployment_block(name, changes=None):
    """The block whose name starts so, with names, paths and ports changed."""
    (block,) = [text for title, text in named_blocks("docs/deployment.md").items() if title.startswith(name)]
    for old, new in (changes or {}).items():
        assert old in block, f"The block {name!r} no longer has {old!r}"
        block = block.replace(old, str(new))
    return block
