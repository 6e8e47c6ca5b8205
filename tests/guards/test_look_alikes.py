import pytest

from agentops.guards import look_alikes


@pytest.mark.parametrize(
    ("known", "twin"),
    [
        ("acme-ltd", "acme-1td"),
        ("acme-ltd", "acme-Itd"),
        ("acme-ltd", "acrne-ltd"),
        ("acme-ltd", "Acme Ltd."),
        ("acme-ltd", "acme-ltd "),
        ("acme-ltd", "amce-ltd"),
        ("acme-ltd", "acmé-ltd"),
        ("acme-ltd", "\N{CYRILLIC SMALL LETTER A}cme-ltd"),
        ("acme-ltd", "ac\u200bme-ltd"),
        ("billing@northgate.example", "biling@northgates.example"),
        ("DE89370400440532013000", "DE89370400440532013001"),
        ("北京华信科技有限公司", "北京华讯科技有限公司"),
    ],
)
def test_these_could_be_taken_for_each_other(known, twin):
    assert look_alikes.is_nearly(twin, known)


@pytest.mark.parametrize(
    ("known", "other"),
    [
        ("acme-ltd", "acme-ltd"),
        ("acme-ltd", "apex-ltd"),
        ("C-1017", "C-1018"),
        ("bob", "rob"),
        ("-", "+"),
    ],
)
def test_these_could_not(known, other):
    assert not look_alikes.is_nearly(other, known)


@pytest.mark.parametrize("text", ["Müller", "Ромашка Ltd", "東京タワーのABC", "5 μg", "Δt", "ΑΒΓ"])
def test_honest_text_mixes_no_scripts(text):
    assert look_alikes.word_that_mixes_scripts(text) is None
