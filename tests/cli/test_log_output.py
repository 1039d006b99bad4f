import json

from bpfkit.cli.log_output import json_logs, printed_logs

PIECES = [("a", "one\ntw"), ("a", "o\nthr"), ("b", "1%\r2%\r\n"), ("a", 'ee"')]


def test_a_line_goes_on_across_pieces_unless_another_log_comes_between(capsys):
    with printed_logs(labelled=True) as logs:
        for host, text in PIECES:
            logs.log(host, "r.log", text)
    assert capsys.readouterr().out == 'a r | one\na r | two\na r | thr\nb r | 1%\nb r | 2%\na r | ee"\n'


def test_json_has_each_log_whole(capsys):
    with json_logs(run="7") as logs:
        for host, text in PIECES:
            logs.log(host, "r.log", text)
    assert json.loads(capsys.readouterr().out) == {
        "run": "7",
        "logs": [
            {"host": "a", "file": "r.log", "text": 'one\ntwo\nthree"'},
            {"host": "b", "file": "r.log", "text": "1%\r2%\r\n"},
        ],
    }
    with json_logs():
        pass
    assert json.loads(capsys.readouterr().out) == {"logs": []}
