import re

from operator_table import PAGE, statuses


def test_page_lists_each_op_under_its_status_in_the_registry():
    sections = PAGE.read_text().split("\n## ")[1:]
    listed = [sorted(re.findall(r"`(\w+)`", section)) for section in sections]
    assert listed == list(statuses()), "Run tests/conformance/operator_table.py"
