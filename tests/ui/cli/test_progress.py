from patchwatt.ui.cli import session


def test_a_step_that_begins_again_has_its_own_pace(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(session.time, "monotonic", lambda: now[0])
    display = session.Display(None)
    for now[0], done in ((0, 0), (180, 18), (200, 1), (220, 3)):
        display("counting", done, 20)
    assert capsys.readouterr().err.splitlines()[-1] == "counting, 3 of 20, 3 min to go"
