"""Jobs in namespaces of their own, whose pids and uids mean something else to the broker."""

import shutil

import pytest

from harness import ALICE, BOB, GIB, MIB, accounts, install, preload, wait_until
from harness.jobs import granted_id, reserve, run_job, start_job, wait_for_no_leases

OUT_OF_MEMORY = "error CUDA_ERROR_OUT_OF_MEMORY"
OWN_PIDS = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
ENGINES = {"docker": ["./docker", "run", "image"], "apptainer": ["./apptainer", "exec", "image"]}


@pytest.fixture
def machine(new_machine):
    machine = new_machine("2x8G")
    for name in ("dockerd", "docker", "apptainer"):
        source = install.SOURCE / "tests/system/programs/container_engine.py"
        shutil.copy(source, machine.folder / name)
        (machine.folder / name).chmod(0o755)
    machine.env["ENGINE_HIDES"] = preload.library()
    return machine


@pytest.fixture
def dockerd(machine):
    accounts.need_root()
    machine.start("./dockerd").stdout.wait_for("ready")


def check_accounts(machine, broker, program, card):
    """`program` is a cuda-client of alice's in a lease of 2 GiB on `card`."""
    assert [program.ask(line) for line in ("context", "alloc 1G")] == ["ok", "ok"]
    assert program.ask("alloc 1G") == OUT_OF_MEMORY
    assert program.ask("devices") == f"ok {machine.cards()[card].uuid}"
    (pid,) = machine.cards()[card].processes.keys() - {broker.process.pid}
    assert program.ask("pid") != f"ok {pid}"

    def only_lease():
        (lease,) = broker.status()["leases"]
        return lease

    wait_until(lambda: only_lease()["gpus"][0]["used_bytes"] == GIB + 300 * MIB, "its use to show")
    assert only_lease()["user"] == "alice"
    assert pid in only_lease()["pids"]
    assert [gpu["outside_bytes"] for gpu in broker.status()["gpus"]] == [0, 0]


@pytest.mark.unsanitized
@pytest.mark.parametrize("engine", ENGINES)
def test_a_container_is_held_capped_and_charged(machine, dockerd, engine):
    broker = machine.start_broker(own="all")
    options = "--container --mem 2G --device 1"
    job = start_job(machine, options, *ENGINES[engine], "cuda-client", user=ALICE)
    check_accounts(machine, broker, job, card=1)

    broker.restart()
    assert [job.ask(line) for line in ("free", "alloc 1500M")] == ["ok", "ok"]
    wait_until(lambda: broker.status()["leases"][0]["gpus"][0]["used_bytes"] == 1800 * MIB)
    assert job.finish() == 0
    wait_for_no_leases(broker)


@pytest.mark.unsanitized
@pytest.mark.parametrize("engine", ENGINES)
def test_a_container_numbers_its_cards_as_any_job_and_stays_off_vulkan(machine, dockerd, engine):
    machine.start_broker()
    reserve(machine, "--mem 1G --device 0")
    script = "echo $OLLAMA_VULKAN; cuda-client devices; CUDA_VISIBLE_DEVICES=1 cuda-client devices"
    command = [*ENGINES[engine], "sh", "-c", script]
    first, second = (card.uuid for card in machine.cards())
    done = run_job(machine, "--container --mem 2G --gpus 2", *command, user=ALICE)
    assert done.stdout.splitlines() == ["0", f"ok {first} {second}", f"ok {second}"]

    env = {"OLLAMA_VULKAN" if engine == "docker" else "APPTAINERENV_OLLAMA_VULKAN": "1"}
    done = run_job(machine, "--container --mem 2G --gpus 2", *command, user=ALICE, env=env)
    assert done.stdout.splitlines()[0] == "1"


@pytest.mark.unsanitized
def test_a_forced_release_ends_a_container_that_is_no_child_of_run(machine, broker, dockerd):
    command = [*ENGINES["docker"], "cuda-client"]
    job = start_job(machine, "--container --mem 2G --grace 1s", *command, user=ALICE)
    lease_id = granted_id(job)
    assert job.ask("context") == "ok"
    machine.cli("release", "--force", lease_id, user=ALICE)
    job.wait()
    wait_for_no_leases(broker)
    assert all(card.processes.keys() <= {broker.process.pid} for card in machine.cards())


@pytest.mark.unsanitized
def test_a_container_that_outlives_run_keeps_its_lease(machine, broker, dockerd):
    job = start_job(machine, "--container --mem 2G", *ENGINES["docker"], "cuda-client", user=ALICE)
    assert job.ask("context") == "ok"
    job.popen.terminate()
    job.stderr.wait_for("it lasts until 1 more process exits")
    job.wait()
    assert len(broker.status()["leases"]) == 1
    job.close_stdin()
    wait_for_no_leases(broker)


@pytest.mark.unsanitized
def test_a_container_of_another_user_is_told_why_it_has_no_lease(machine, broker, dockerd):
    command = ["./docker", "run", f"--user={BOB.uid}:{BOB.uid}", "image", "cuda-client", "context"]
    result = run_job(machine, "--container --mem 2G", *command, user=ALICE, status=None)
    assert "belongs to alice" in result.stderr


@pytest.mark.unsanitized
def test_run_works_from_inside_a_container(machine, broker):
    command = ["gpubroker", "run", "--mem", "2G", "--device", "0", "--", "cuda-client"]
    job = machine.start(*OWN_PIDS, *command, user=ALICE)
    check_accounts(machine, broker, job, card=0)
    assert job.finish() == 0
    wait_for_no_leases(broker)


def test_two_containers_with_the_same_pid_are_told_apart(machine, broker):
    command = ["gpubroker", "run", "--mem", "2G", "--", *OWN_PIDS, "cuda-client"]
    jobs = [machine.start(*command, user=user) for user in (ALICE, BOB)]
    for job in jobs:
        assert [job.ask(line) for line in ("pid", "context", "alloc 1G")] == ["ok 1", "ok", "ok"]
    jobs[0].finish()
    wait_until(lambda: [lease["user"] for lease in broker.status()["leases"]] == ["bob"])
    assert jobs[1].ask("alloc 1G") == OUT_OF_MEMORY


def test_a_buffer_is_mapped_in_a_container(machine, broker):
    holder = machine.start(*OWN_PIDS, "lease-client", user=ALICE)
    assert holder.ask("acquire 1G").startswith("ok")
    assert [lease["user"] for lease in broker.status()["leases"]] == ["alice"]
    holder.finish()
    wait_for_no_leases(broker)


def test_a_name_is_released_by_its_owner_from_a_user_namespace(machine, broker):
    machine.cli("reserve", "--mem", "1G", "--time", "1h", "--name", "mine", user=ALICE)
    machine.run("unshare", "--map-root-user", "gpubroker", "release", "--name", "mine", user=ALICE)
    wait_for_no_leases(broker)


def test_what_cannot_be_brought_into_a_container_is_refused(machine):
    for options, command, told in [
        ("", "true", "needs a command that starts one"),
        ("", "./docker exec name true", "needs a command that starts one"),
        ("--no-preload", "./docker run image", "cannot go with --no-preload"),
        ("", "./docker run -d image", "leave out its -d"),
        ("", "./docker run --rm --gpus all -itd image", "leave out its -d"),
        ("", "./docker run --name a --detach image", "leave out its -d"),
    ]:
        result = run_job(machine, f"--container --mem 1G {options}", *command.split(), status=64)
        assert told in result.stderr

    command = ["./docker", "run", "--rm", "image", "train", "-d"]
    assert "no broker" in run_job(machine, "--container --mem 1G", *command, status=69).stderr
    env = {"GPUBROKER_SOCKET": machine.folder / "a:b" / "broker.sock"}
    result = run_job(machine, "--container --mem 1G", *command, env=env, status=64)
    assert "cannot be mounted" in result.stderr
