import re

from operator_table import PAGE, narrower_routes, statuses


def test_page_lists_each_op_under_its_status_in_the_registry():
    sections = PAGE.read_text().split("\n## ")[1:4]
    listed = [sorted(re.findall(r"`(\w+)`", section)) for section in sections]
    assert listed == list(statuses()), "Run tests/conformance/operator_table.py"


def test_page_lists_the_native_ops_that_a_route_leaves_out():
    rows = [line for line in PAGE.read_text().splitlines() if line.startswith("| yes |")]
    assert [re.findall(r"`(\w+)`", row) for row in rows] == list(narrower_routes())
