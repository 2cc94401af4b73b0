from collections import Counter

from bids_app.reports.page import all_terms, terms_in


def names(html):
    return {term.name for term in terms_in(html)}


def test_each_term_is_defined_once_in_whole_sentences():
    spellings = Counter(spelling for term in all_terms() for spelling in set(term.spellings))
    assert [spelling for spelling, count in spellings.items() if count > 1] == []
    assert [term.name for term in all_terms() if not term.means.endswith(".")] == []


def test_a_page_gets_the_terms_that_it_shows_and_those_of_their_definitions():
    assert {"knee", "spectrum"} <= names("<p>Both Knees.</p>")
    assert "cut-off" in names("<th>Cut-offs</th>")
    assert "attention" in names("<p>A family brings attention along.</p>")
    assert names('<p class="knee">Kneeling<script>edge</script><code>--atlas</code></p>') == set()
