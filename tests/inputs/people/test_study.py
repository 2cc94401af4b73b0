import pytest

from bids_app.errors import InputError
from bids_app.group.forming import form_cohorts
from bids_app.group.inputs import gather_inputs
from bids_app.group.options import Inclusion, Question
from bids_app.inputs.layout import Dataset
from bids_app.inputs.people.study import load_phenotypes
from bids_app.inputs.selection import Selection
from tests.cohorts import Study, make_people


@pytest.fixture
def load(tmp_path):
    def load(files, sessions=("01", "02"), table=None):
        for session in sessions:
            (tmp_path / f"sub-a/ses-{session}").mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text.replace("|", "\t"))
        return load_phenotypes(Dataset(tmp_path), ["a", "b"], table and tmp_path / table)

    return load


def ages(table, session):
    return table.for_session(session).age_in_years().dropna().to_dict()


LONG = "participant_id|session_id|age\nsub-a|ses-01|9\nsub-a|ses-02|11\nsub-b|ses-01|20\n"
REDCAP = "a|visit_1_arm_1|9\na|visit_2_arm_1|11\nb|visit_1_arm_1|20\n"
GENERAL = {"participants.tsv": "participant_id|Age\nsub-a|9\nsub-b|20\n"}


@pytest.mark.parametrize(
    "files",
    [
        {"sessions.tsv": LONG},
        {"participants.tsv": "record_id|redcap_event_name|age\n" + REDCAP},
        {"participants.tsv": LONG.replace("session_id", "Visit").replace("ses-0", "")},
        {"phenotype/demographics.tsv": LONG} | GENERAL,
        {
            "sub-a/sub-a_sessions.tsv": "session_id|age\nses-02|11\nses-01|9\nses-03|14\n",
            "sub-b/sub-b_sessions.tsv": "session_id|age\nses-01|20\nses-02|n/a\n",
        }
        | GENERAL,
    ],
)
def test_each_session_gets_its_own_row(load, files):
    table = load(files)
    assert ages(table, "01") == {"a": 9, "b": 20}
    assert ages(table, "02") == {"a": 11}
    assert ages(table, None) == {"a": 10, "b": 20}


@pytest.mark.parametrize(
    ("columns", "sessions"),
    [
        ("age_ses-T1|age_ses-T2", ("T1", "T2")),
        ("age_T1|age_T2", ("01", "02")),
        ("AgeT1|AgeT2", ("T1", "T2")),
        ("age1|age2", ("wave1", "wave2")),
        ("Age (visit 1)|Age (visit 2)", ("1", "2")),
        ("Age at wave 1 (years)|Age at wave 2 (years)", ("1", "2")),
        ("v1.age|v2.age", ("01", "02")),
        ("age_baseline|age_followup", ("baseline", "followup")),
        ("pre_age|post_age", ("pre", "post")),
        ("age|age_ses-02", ("01", "02")),
        ("age|age_ses02", ("01", "02")),
        ("age_sess1|age_sess2", ("1", "2")),
        ("ses01_age|ses02_age", ("01", "02")),
        ("age_at_scan_T0|age_at_scan_T1", ("T0", "T1")),
    ],
)
def test_each_session_gets_its_own_column(load, columns, sessions):
    table = load({"participants.tsv": f"participant_id|{columns}\na|9|11\nb|20|n/a\n"}, sessions)
    assert [ages(table, session) for session in sessions] == [{"a": 9, "b": 20}, {"a": 11}]


def test_numbers_that_may_count_other_things_mark_no_visit(load):
    table = load({"participants.tsv": "participant_id|dx|dx_2|age_T0|age_T1\na|TD|tics|9|11\n"})
    assert table.for_session("02").categories("dx")["a"] == "TD"
    assert ages(table, "01") == {}


def test_visits_that_count_from_zero_are_not_taken_for_sessions_that_count_from_one(load):
    table = load({"participants.tsv": "participant_id|age_T0|age_T1\na|9|11\n"}, ("1", "2"))
    assert ages(table, "1") == {}


def test_instruments_are_joined_and_their_columns_told_apart(load, caplog):
    files = {
        "phenotype/barratt.tsv": "participant_id|total|motor\nsub-a|60|20\n",
        "phenotype/dickman.tsv": "participant_id|total|age\nsub-b|7|99\n",
        "phenotype/repeats.tsv": "participant_id|dose\nsub-b|1\nsub-b|2\n",
    }
    table = load(files | GENERAL)
    assert list(table.cells) == ["Age", "barratt.total", "motor", "dickman.total", "dickman.age"]
    assert table.numbers("dickman.total").dropna().to_dict() == {"b": 7}
    assert "repeats.tsv: 'sub-b' is on line 2 and on line 3" in caplog.text


def test_a_given_table_stands_alone(load):
    table = load({"sessions.tsv": LONG, "own.csv": "id,age\na,30\n"}, table="own.csv")
    assert ages(table, "02") == {"a": 30}


def test_a_session_that_stands_twice_is_named(load):
    with pytest.raises(InputError, match=r"line 2 and on line 5\. Keep one row per .* session"):
        load({"sessions.tsv": LONG + "sub-a|1|9\n"})


def test_pooling_does_not_average_away_a_code_for_missing(load):
    table = load({"sessions.tsv": LONG.replace("|11", "|-9999")})
    with pytest.raises(InputError, match="'-9999' for sub-a"):
        table.numbers("age")


def test_a_cohort_takes_contrast_and_covariates_from_its_session(tmp_path):
    people = make_people(8)[["participant_id"]].assign(sex=[*"FMFMFMFM"])
    study = Study.start(tmp_path, people)
    for number, person in enumerate(people["participant_id"]):
        for session in (1, 2):
            study.store(f"{person}_ses-{session}_task-rest", {})
        later = "control" if number < 4 else "case"
        (study.dataset / person / f"{person}_sessions.tsv").write_text(
            f"session_id\tgroup\tage\nses-1\tControl\t{number}\nses-2\t{later}\t{number + 3}\n"
        )
    inputs = gather_inputs(Dataset(study.dataset), study.output, Selection(), None)
    question = Question(covariates=("age",))
    (first, second) = form_cohorts(inputs, question, Inclusion())
    assert list(first.contrast.values) == ["Control"] * 8
    assert list(second.contrast.values) == ["Control"] * 4 + ["case"] * 4
    assert list(second.covariates[0].values) == list(range(3, 11))
    by_sex = form_cohorts(
        inputs, Question(contrast="sex", reference="F", covariates="age"), Inclusion()
    )
    assert [list(cohort.contrast.values) for cohort in by_sex] == [list(people["sex"])] * 2
    (pooled,) = form_cohorts(inputs, question, Inclusion(pool_sessions=True))
    assert list(pooled.covariates[0].values) == [1.5, 2.5, 3.5, 4.5]
    assert list(pooled.roster["reason"].dropna()) == ["no value for group"] * 4


def scores(table, name, session):
    return table.for_session(session).numbers(name).dropna().to_dict()


@pytest.mark.parametrize(
    "name",
    [
        "ses-0{}/reading.tsv",
        "ses-T{}/reading.tsv",
        "wave{}/reading.csv",
        "reading_ses-0{}.tsv",
        "ses-0{0}/ses-0{0}_reading.tsv",
    ],
)
def test_an_instrument_may_have_a_file_for_each_session(load, name):
    files = {
        f"phenotype/{name.format(1)}": "participant_id|reaction_time\nsub-a|31\nsub-b|45\n",
        f"phenotype/{name.format(2)}": "participant_id|reaction_time\nsub-a|58\n",
    }
    table = load(files | GENERAL)
    assert scores(table, "reaction_time", "01") == {"a": 31, "b": 45}
    assert scores(table, "reaction_time", "02") == {"a": 58}
    assert scores(table, "reaction_time_ses-01", "02") == {"a": 31, "b": 45}


def test_sessions_files_keep_instruments_apart_and_name_what_is_not_read(load, caplog):
    files = {
        "phenotype/ses-01/bdi.tsv": "participant_id|total|item\nsub-a|4|1\n",
        "phenotype/ses-02/bai.tsv": "participant_id|total\nsub-a|7\n",
        "phenotype/ses-03/bdi.tsv": "participant_id|total\nsub-a|9\n",
        "phenotype/bdi.json": '{"item": {"Levels": {"1": "never"}}}',
        "phenotype/wasi.sav": "",
    }
    table = load(files | GENERAL)
    assert [scores(table, "bdi.total", session) for session in ("01", "02")] == [{"a": 4}, {}]
    assert scores(table, "bdi.total_ses-03", "01") == {"a": 9}
    assert table.notes["item"] == {"Levels": {"1": "never"}}
    assert "not read: phenotype/wasi.sav" in caplog.text


def test_rows_of_visits_that_match_no_session_are_named(load, caplog):
    load({"sessions.tsv": LONG.replace("ses-02", "followup")})
    assert "is followup match no session and are not read, and ses-02 has no row" in caplog.text


def test_a_covariate_knows_the_column_of_its_session(load):
    table = load({"participants.tsv": "participant_id|age|age_ses02\na|9|11\nb|20|23\n"})
    first, second = (table.for_session(session).covariate("age") for session in ("01", "02"))
    assert (first.source, list(first.values)) == (None, [9, 20])
    assert (second.source, list(second.values)) == ("age_ses02", [11, 23])


@pytest.mark.parametrize(
    "files",
    [
        {"participants.tsv": "id|Score|score\na|1|2\n"},
        {"participants.tsv": "id|score|Score\na|2|1\n"},
        {"participants.tsv": "id|Score\na|1\n", "phenotype/test.tsv": "id|score\na|2\n"},
        {"phenotype/test.tsv": "id|Score|score\na|1|2\n"},
        {"participants.tsv": "id|Score\na|1\n", "sessions.tsv": "id|session_id|score\na|02|2\n"},
        {"sub-a/sub-a_sessions.tsv": "session_id|score|Score\nses-02|2|1\n"},
        {"participants.tsv": "id|score_T2|Score_T2\na|2|1\n"},
        {"participants.tsv": "id|score|Score|score_T2\na|0|1|2\n"},
    ],
)
def test_an_exact_name_wins_in_every_table(load, files):
    table = load(files)
    assert [scores(table, name, "02") for name in ("Score", "score")] == [{"a": 1}, {"a": 2}]
    with pytest.raises(InputError, match=r"'SCORE' could be the column '.core' or '.core'"):
        table.numbers("SCORE")


def test_a_role_takes_the_exact_name_or_says_that_two_columns_fit(load, caplog):
    table = load({"participants.tsv": "id|Age|age|Sex|SEX|Group|group\na|1|2|F|M|x|y\nb|1\n"})
    assert [table.role_columns(role) for role in ("age", "group")] == [["age"], ["group"]]
    with pytest.raises(InputError, match="the sex could be the column 'Sex' or 'SEX'"):
        table.role_column("sex")
    assert table.sexes().empty
    assert "'Sex' or 'SEX'" in caplog.text
