from bpfkit.ui.html import table_body
from bpfkit.ui.table import Column, Table, figure_columns, labelled_lines, table_lines, text_columns


def test_the_column_decides_the_alignment_whatever_its_heading_says():
    columns = figure_columns("name") + text_columns("calls") + figure_columns("host")
    assert table_lines(columns, [["1", "ab", "2"], ["123456", "", "3"]]) == [
        "  name  calls  host",
        "     1  ab        2",
        "123456            3",
    ]
    page = "".join(table_body(Table("", columns, [["1", "ab", "2"]])))
    assert '<td>1</td><td class="words">ab</td><td>2</td>' in page


def test_only_a_column_that_may_be_cut_is_cut_to_the_width():
    row = ["7", "k" * 100]
    cut = table_lines([Column("n"), Column("kernel", is_text=True, may_be_cut=True)], [row], width=50)
    whole = table_lines([Column("n"), Column("kernel", is_text=True)], [row], width=50)
    assert cut[1] == "7  " + "k" * 44 + "..."
    assert whole[1] == "7  " + "k" * 100


def test_labelled_values_may_be_empty_or_have_several_lines():
    pairs = [("run", "a"), ("a long label", None), ("valid", "NO: one\nNO: two"), ("run", "b"), ("note", "")]
    assert labelled_lines(pairs) == ["run    a", "valid  NO: one", "       NO: two", "run    b"]
    assert labelled_lines([]) == []
