"""The sentence at the top of a page, and the numbers and axes below it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchwatt.analysis.estimates import Estimate
from patchwatt.analysis.results import Verdict
from patchwatt.base.comparison import Outcome
from patchwatt.estimate.results import Added, Hits, InstructionCost, WholeKernel
from patchwatt.pipeline.results.evidence import Evidence
from patchwatt.ui.web import figures as words
from patchwatt.ui.web.figures import Scale
from patchwatt.ui.web.links import in_airflow
from patchwatt.ui.web.pages.answer import answer
from tests.support.made_up_estimates import estimated


def result(verdict, pct, benchmark="fork", metric="runtime", **more):
    figures = {"overhead_pct": pct, "ci_low": pct - 1, "ci_high": pct + 1, "margin_pct": 1.0}
    place = {"benchmark": benchmark, "metric": metric, "setting": "s", "machine": "kvm on desk", "control": False}
    return Verdict(comparison="c", verdict=verdict, n_pre=6, n_post=6, **figures, **place | more)


def sentence(*verdicts, added=None):
    cost = added and InstructionCost(
        "fork", "fork", 4, Added(2, 2, 2), (), WholeKernel(1e6, 1e6, added[0], 1, added[1])
    )
    facts = Evidence("c", outcome="measured", verdicts=verdicts, benchmarks=[Hits("fork", instructions=cost)])
    return answer(facts).sentence.replace("\N{NO-BREAK SPACE}", " ")


def test_the_sentence_claims_no_more_than_the_verdicts():
    noisy = result("inconclusive", 40.0, "sock")
    assert sentence(noisy, result("higher", 4.2)) == "This change makes fork take 4.2 % longer (+3.2 % to +5.2 %)."
    assert sentence(result("lower", -3.0, metric="energy"), result("higher", 4.2), result("lower", -9.0, "udp")) == (
        "This change makes fork take 4.2 % longer and use 3 % less energy, and also affects 1 other benchmark."
    )
    assert sentence(result("negligible", 0.1)) == "The time of fork changed by less than 1 %."
    assert (
        sentence(result("negligible", 0.1), noisy)
        == "No change in the time of fork and sock stands out from the noise."
    )
    assert "happens to lie" in sentence(result("higher", 4.2, confirmation="layout effect"))
    assert sentence(result("higher", 4.2, control=True)).startswith("Chance or drift")
    assert sentence(result("inconclusive", 2.0, mode="emulated"), added=(27.2, "more")) == (
        "This change adds 27.2 kernel instructions per fork, "
        "but no change in the time of fork stands out from the noise in emulation."
    )
    assert "instructions" not in sentence(noisy, added=(27.2, "inconclusive"))


def test_hardware_leads_then_the_estimate_then_emulated_time():
    def answered(outcome, *verdicts, estimates=None):
        estimates = estimates or [estimated(0.1, "sock"), estimated(3, "fork")]
        return answer(Evidence("c", outcome=outcome, verdicts=verdicts, estimates=estimates))

    emulated, real = result("higher", 900.0, mode="emulated"), result("negligible", 0.2, mode="kvm")
    for led in (answered("estimated"), answered("pending"), answered("measured", emulated)):
        assert (led.kind, led.is_estimate) == ("higher", True)
        assert "Estimated for the CPU model skylake" in led.sentence and "3 locked operations" in led.beside[0]
    assert answered("measured", emulated).beside[-1].endswith("in emulation.")
    for outranked, kind in ((answered("measured", emulated, real), "negligible"), (answered("did not boot"), None)):
        assert (outranked.kind, outranked.is_estimate, outranked.beside) == (kind, False, (led.sentence,))
    lacking = answered("estimated", estimates=[Estimate("fork", "fork", "skylake", problem="it hung")])
    assert lacking.kind is None and "unknown" in lacking.sentence


def test_every_outcome_has_a_sentence_of_its_own():
    sentences = {
        answer(Evidence("c", outcome=outcome)).sentence for outcome in Outcome if outcome is not Outcome.MEASURED
    }
    assert len(sentences) == len(Outcome) - 1 and not any("ended as" in text for text in sentences)


@pytest.mark.parametrize(
    ("value", "text"),
    [(None, words.ABSENT), (0.0, "0"), (0.0031, "+0.0031"), (0.043, "+0.04"), (0.999, "+1.0"), (99.96, "+100")],
)
def test_a_small_number_does_not_read_as_zero(value, text):
    assert words.signed(value) == text


@given(st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 9)), min_size=1, max_size=3))
def test_an_axis_holds_its_values_and_has_distinct_ticks(values):
    scale = Scale.of(values, log_beyond=40)
    labels = [label for _, label in scale.ticks()]
    assert all(-1e-6 <= scale.share(value) <= 100 + 1e-6 for value in values)
    assert 2 <= len(labels) == len(set(labels))


def test_a_link_from_outside_opens_the_page_inside_airflow():
    assert in_airflow("https://a.example/team/", "show", name="pti=on") == (
        "https://a.example/team/plugin/patchwatt/team/patchwatt/show?name=pti%3Don"
    )
