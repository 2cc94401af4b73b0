"""`make test-containers`: every system in both images, offline, with read-only input and home."""

import json
import re
import shlex
import shutil
from functools import cache

import pytest

from bids_app.cli.demo import SYSTEMS
from containers.tests.building import TEXT_MODELS
from containers.tests.harness import (
    AWKWARD,
    GROUP_OPTIONS,
    JOB_ARRAY,
    ROOT,
    TRAINING_JOB,
    Reference,
    assert_expected_files,
    assert_same_model,
    run,
)
from tests.trainees import IDS, QUICK, tools

BOTH = pytest.mark.parametrize("engine", ["docker", "apptainer"], indirect=True)
STARTUP_CHECK = """
import os, sys
import bids_app.participant.run, bids_app.participant.workflow
sources = [m for m in list(sys.modules.values()) if isinstance(vars(m).get("__cached__"), str)]
assert not [m.__name__ for m in sources if not os.path.exists(m.__cached__)]
"""
# For each family with a text model, that model's name and a short training on its demo's people.
WITH_TEXT = {
    "rtgmff": (
        "google-bert/bert-base-cased",
        "train /rtgmff/training-mbbn --epoch-size=1 --target=group "
        "--participants-file=/rtgmff/training-fmriprep/participants.tsv",
    ),
    "boldcast": (
        "openai-community/gpt2",
        "pretrain /boldcast/training-mbbn --epoch-size=16 --set layers=1 drawn_parcels=1",
    ),
}
# Several commands for the price of one import of PyTorch.
IN_ONE_PROCESS = """
import json, sys
from bids_app.cli import app, tools
for program, *words in json.loads(sys.argv[1]):
    if status := (app if program == "mbbn" else tools).main(words):
        sys.exit(status)
"""


def run_all(engine, commands, **options):
    words = json.dumps([[*map(str, command), "--nprocs=1"] for command in commands])
    return engine.run("python", "-c", IN_ONE_PROCESS, words, **options)


@pytest.fixture
def engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def demo(docker):
    """For a system, the folder of its demo in the Docker image, and what that printed."""

    @cache
    def demo(system):
        folder = docker.folder(system)
        command = "mbbn-tools", "demo", "--system", system, "/demo"
        return folder, docker.run(*command, mounts=[f"{folder}:/demo"]).stdout

    return demo


@pytest.fixture(scope="module")
def text_models(user, apptainer):
    """Hugging Face's folder, filled through the image as on a login node."""
    folder = user.folder("huggingface")
    options = "--cleanenv", f"--bind={folder}:/opt/huggingface"
    user.run("apptainer", "exec", *options, apptainer.root, "mbbn-tools", "fetch", *TEXT_MODELS)
    return folder


def test_the_docker_image_is_small_and_not_root(buildah, docker, docker_with_text, capsys):
    sizes = [
        int(run("du", "--summarize", "--block-size=1", image.root).stdout.split()[0]) / 1e9
        for image in (docker, docker_with_text)
    ]
    with capsys.disabled():
        print("\nThe image is {:.2f} GB unpacked, and {:.2f} GB with text models.".format(*sizes))
    assert sizes[0] < 2.5
    assert buildah("run", docker.name, "--", "id", "-u").stdout == "1000\n"
    configuration = buildah.configuration(docker.name)
    version = configuration["Labels"]["org.opencontainers.image.version"]
    assert docker.run(*configuration["Entrypoint"], "--version").stdout == f"mbbn {version}\n"
    assert (docker.root / "opt/mbbn/share/licences.md").exists()


@BOTH
def test_nothing_is_compiled_at_the_start(engine):
    engine.run("python", "-c", STARTUP_CHECK)


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_demo_writes_its_expected_files(demo, system):
    assert_expected_files(system, demo(system)[0])


def test_the_demo_equals_a_plain_installs(demo, reference):
    folder, printed = demo("mbbn")
    assert "warning" not in printed.lower()
    reference.assert_equalled_by(folder / "mbbn")


@BOTH
@pytest.mark.parametrize("system", SYSTEMS)
def test_read_only_data_and_model_give_the_demos_result(engine, demo, system):
    folder, printed = demo(system)
    (line,) = re.findall(r"\$ (mbbn \S+ /demo/mbbn participant.*)", printed)
    output = engine.folder(f"{system}-again")
    person = min((folder / "mbbn").glob("sub-*/")).name
    command = *shlex.split(line.replace("/demo/mbbn ", "/out ")), "--participant-label", person
    engine.run(*command, mounts=[f"{folder}:/demo:ro", f"{output}:/out"])
    Reference(None, folder / "mbbn").assert_equalled_by(output, within=f"{person}/")


@BOTH
def test_the_families_without_a_demo_and_the_extras_run(engine, study):
    output, families = engine.folder("families"), ("portable", "published", "bnt", "bolt")
    short = *study.given, "--epochs=1", "--epoch-size=1", "--no-pretrain"
    commands = [["mbbn-tools", "evaluate", *study.given, *QUICK, "--folds=2", "--out=/out/folds"]]
    commands[0] += ["--compare", "xgboost", "svm"]
    for family in families:
        model = f"/out/{family}-model"
        commands.append(["mbbn-tools", "train", *short, f"--family={family}", "--out", model])
        level = study.data, f"/out/{family}", "participant", "--atlas", study.atlas
        commands.append(["mbbn", *level, "--model", model])
    commands[1] += ["--layer-exponents"]
    commands.append(["mbbn", study.data, "/out/portable", "group", *GROUP_OPTIONS])
    root = study.out.parent
    run_all(engine, commands, mounts=[f"{root}:{root}:ro", f"{output}:/out"])
    for family in families:
        assert len(list(output.glob(f"{family}/sub-*/func/*_prediction.json"))) == len(IDS) + 1
    assert "xgboost" in (output / "folds/metrics.tsv").read_text()
    assert (output / "portable/group/group/report.html").exists()


@BOTH
def test_text_models_are_built_in_or_mounted_or_named_as_missing(
    engine, demo, text_models, request
):
    built_in = request.getfixturevalue(f"{type(engine).__name__.lower()}_with_text")
    first, second = engine.folder("built-in"), engine.folder("mounted")
    mounts = [f"{demo(family)[0]}:/{family}:ro" for family in WITH_TEXT]
    commands = [
        ["mbbn-tools", *words.split(), f"--family={family}", "--epochs=1", f"--out=/out/{family}"]
        for family, (_, words) in WITH_TEXT.items()
    ]
    for command, (name, _) in zip(commands, WITH_TEXT.values(), strict=True):
        done = engine.run(*command, mounts=[*mounts, f"{second}:/out"], check=False)
        assert done.returncode == 2
        assert f"mbbn-tools fetch {name}" in done.stdout
        assert "/opt/huggingface" in done.stdout
    commands.append(["mbbn", "/boldcast/series", "/out/mbbn", "participant", "--atlas=AAL116"])
    commands[-1] += ["--model=/out/boldcast", "--participant-label=101"]
    run_all(built_in, commands, mounts=[*mounts, f"{first}:/out"])
    mounts += [f"{second}:/out", f"{text_models}:/opt/huggingface:ro"]
    run_all(engine, commands, mounts=mounts)
    for family, (name, _) in WITH_TEXT.items():
        assert name in (first / family / "model.json").read_text()
        assert_same_model(first / family, second / family)
    assert any(first.rglob("*_stat-forecast_timeseries.tsv"))
    Reference(None, first / "mbbn").assert_equalled_by(second / "mbbn")


def test_apptainer_ignores_the_hosts_python(user, apptainer):
    decoy = user.folder("decoy")
    (decoy / "argparse.py").write_text("raise SystemExit('the host leaked in')")
    host = f"PYTHONPATH={decoy}", f"PYTHONHOME={decoy}"
    done = user.run(
        *host, "apptainer", "run", f"--bind={decoy}", apptainer.root, "--version", cwd=decoy
    )
    assert done.stdout.splitlines()[-1].startswith("mbbn ")
    assert "participant" in user.run("apptainer", "run-help", apptainer.root, cwd="/").stdout


@pytest.fixture
def submit(user, apptainer, cluster, source):
    """Run one of the Slurm scripts around the Apptainer image, and return its jobs' states."""

    def submit(script, *words, variables=()):
        folder = user.folder("submitted")
        variables = f"MBBN_IMAGE={apptainer.root}", "GLOO_SOCKET_IFNAME=lo", *variables
        user.run(*variables, source / script.relative_to(ROOT), *words, cwd=folder)
        states = [job["JobState"] for job in cluster.wait()]
        for log in [*folder.glob("*.out"), *folder.parent.glob("*/*/logs/slurm/*.log")]:
            print(log.read_text()[-2000:])
        assert not (folder / "expanded").exists()
        return states

    return submit


def test_the_job_array_mounts_the_raw_side_and_what_options_name(submit, demo, user):
    folder, _ = demo("trial-transformer")
    apart = user.folder(AWKWARD)
    raw, linked = apart / "raw", shutil.copytree(folder / "fmriprep", apart / "fmriprep")
    for path in [*linked.rglob("*_events.tsv"), linked / "participants.tsv"]:
        (raw / path.relative_to(linked)).parent.mkdir(parents=True, exist_ok=True)
        path.rename(raw / path.relative_to(linked))
    (raw / "derivatives").mkdir()
    (raw / "derivatives/fmriprep").symlink_to(linked)
    (apart / "exclude.txt").write_text("# Nobody.\n")
    own = "--atlas", folder / "fmriprep/spheres.tsv", f"--model=../{folder.name}/model"
    own += "--trial-contrast", "outcome_win", "outcome_loss", "--work-dir", apart / "work"
    group = "--contrast", "impulsive", "--exclude", apart / "exclude.txt"
    words = raw / "derivatives/fmriprep", apart / "out", *own, "--", *group
    assert submit(JOB_ARRAY, *words, variables=["MBBN_TASKS=2"]) == ["COMPLETED"] * 3
    Reference(None, folder / "mbbn").assert_equalled_by(apart / "out")


def test_two_agents_in_the_image_train_the_plain_model(submit, study, user, tmp_path):
    words = "train", *study.given, *QUICK, "--batch-size", 7
    assert tools(*words, "--accumulation", 2, "--out", tmp_path) == 0
    model, two = user.folder("trained") / "model", ("--ntasks-per-node=2", "--cpus-per-task=1")
    assert submit(TRAINING_JOB, *two, "--", *words, "--out", model) == ["COMPLETED"]
    assert_same_model(tmp_path, model)


def test_both_scripts_find_the_hosts_text_models(submit, demo, text_models, user):
    folder, _ = demo("boldcast")
    own, cache = user.folder("forecast"), [f"HF_HOME={text_models}"]
    command, _, *recipe = WITH_TEXT["boldcast"][1].split()
    words = command, folder / "training-mbbn", *recipe, "--family=boldcast", "--epochs=1"
    words = "--cpus-per-task=1", "--", *words, "--out", own / "model"
    assert submit(TRAINING_JOB, *words, variables=cache) == ["COMPLETED"]
    words = folder / "series", own / "mbbn", "--atlas=AAL116", "--model", own / "model"
    assert submit(JOB_ARRAY, *words, variables=[*cache, "MBBN_TASKS=1"]) == ["COMPLETED"] * 2
    assert len(list(own.rglob("*_stat-forecast_timeseries.tsv"))) == 16
