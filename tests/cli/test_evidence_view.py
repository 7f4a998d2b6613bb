from patchwatt.cli.show import print_counts


def test_a_small_cost_is_not_shown_as_none_and_cold_benchmarks_share_a_line(capsys):
    added = {"mean": 0.0213, "low": 0.02, "high": 0.024}
    whole = {"difference": -0.2, "spread": 3, "pre": 1408, "verdict": "inconclusive"}
    cost = {"benchmark": "msg", "unit": "message", "states": 4, "changed": added, "whole": whole, "problem": None}
    cold = {"hits": 0, "code_hits": 0, "selected": False, "reason": "cold", "instructions": None}
    hot = cold | {"name": "msg", "hits": 426, "selected": True, "instructions": cost | {"functions": []}}
    print_counts([hot, *(cold | {"name": name} for name in "abcd")])
    printed = " ".join(capsys.readouterr().out.split())
    assert "message +0.021 (+0.020..+0.024) - +0 3 1,408" in printed
    assert "No execution in 4 benchmarks: a, b, c, d." in printed and printed.count("cold") == 1
