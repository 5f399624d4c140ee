"""/metrics, and the alert rules and the dashboard that read it."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from harness import ALICE, BOB, GIB, StatusError, pb, wait_until
from harness.install import SOURCE
from harness.jobs import cuda_job
from harness.services.web import ANY_PORT, Site

MONITORING = Path(SOURCE, "deploy/monitoring")


def test_memory_is_told_by_card_and_by_user_as_status_tells_it(machine):
    broker = machine.start_broker(http=ANY_PORT)
    machine.cli("quota", "set", "alice", "--mem", "10G")
    cuda_job(machine, "--mem 8G --device 0", "context", "alloc 2G", user=ALICE)
    machine.cuda("context 1", "alloc 3G", user=BOB)
    broker.client(ALICE).reserve(4 * GIB)
    wait_until(lambda: broker.call("GetStatus").gpus[1].outside_bytes > 3 * GIB)

    first, second = broker.call("GetStatus").gpus
    alice, bob = '{user="alice",uid="61001"}', '{user="bob",uid="61002"}'
    assert first.used_bytes > 2 * GIB
    metrics = Site(broker).wait_for_metrics(
        {
            'gpu_memory_bytes{gpu="0",part="used"}': first.used_bytes,
            'gpu_memory_bytes{gpu="0",part="unused"}': 8 * GIB - first.used_bytes,
            'gpu_memory_bytes{gpu="0",part="free"}': first.available_bytes,
            'gpu_memory_bytes{gpu="1",part="outside"}': second.outside_bytes,
            'gpu_leasable_bytes{gpu="0"}': first.leasable_bytes,
            'gpu_shortfall_bytes{gpu="0"}': 0,
            'gpu_state{gpu="0",state="in_service"}': 1,
            f"user_leased_bytes{alice}": 8 * GIB,
            f"user_used_bytes{alice}": first.used_bytes,
            f"user_quota_bytes{alice}": 10 * GIB,
            f"user_waiting_requests{alice}": 1,
            f"user_outside_bytes{bob}": second.outside_bytes,
            'leases{kind="job"}': 1,
            "queue_length": 1,
        }
    )
    assert f"user_quota_bytes{bob}" not in metrics
    assert metrics["queue_longest_wait_seconds"] > 0


def test_each_request_is_counted_once_and_a_restart_counts_none_again(new_machine):
    broker = new_machine("1x8G").start_broker(http=ANY_PORT)
    first = broker.reserve(6 * GIB)
    for size, wait_ms in [(30 * GIB, 0), (31 * GIB, 0), (6 * GIB, 0)]:
        with pytest.raises(StatusError):
            broker.reserve(size, wait_ms=wait_ms)
    with contextlib.suppress(StatusError):
        broker.ended(broker.reserve(6 * GIB, wait_ms=1).id)
    broker.call("Release", lease_id=broker.reserve(6 * GIB).id)
    second = broker.reserve(6 * GIB)
    site = Site(broker)
    wait_until(lambda: site.metrics()["queue_longest_wait_seconds"] > 0.1)
    broker.call("Release", lease_id=first.id)
    wait_until(lambda: broker.lease(second.id).state == pb.STATE_GRANTED)

    waits_s = [
        (one.granted_unix_ms - one.submitted_unix_ms) / 1000
        for one in (first, broker.lease(second.id))
    ]
    metrics = site.wait_for_metrics(
        {
            'requests_total{outcome="granted"}': 2,
            'requests_total{outcome="refused"}': 2,
            'requests_total{outcome="busy"}': 1,
            'requests_total{outcome="timed_out"}': 1,
            'requests_total{outcome="cancelled"}': 1,
            'refusals_total{reason="too_large"}': 2,
            'refusals_total{reason="leased"}': 2,
            'refusals_total{reason="unspecified"}': 0,
            'wait_seconds_bucket{le="0.1"}': sum(wait_s <= 0.1 for wait_s in waits_s),
            'wait_seconds_bucket{le="300"}': 2,
            "wait_seconds_count": 2,
            'call_duration_seconds_count{method="Acquire"}': 7,
            'call_duration_seconds_bucket{method="Release",le="+Inf"}': 2,
        }
    )
    assert metrics["wait_seconds_sum"] == pytest.approx(sum(waits_s))
    assert metrics['call_duration_seconds_sum{method="Acquire"}'] > 0

    Site(broker.restart()).wait_for_metrics(
        {'leases{kind="reservation"}': 1, 'requests_total{outcome="granted"}': 0}
    )


def test_promtool_finds_no_fault_whatever_users_and_leases_are_called(machine):
    passwd = Path(machine.env["NSS_WRAPPER_PASSWD"])
    passwd.write_text(re.sub("(?m)^(alice|bob)", r'a"} 1\\\033', passwd.read_text()))
    broker = machine.start_broker(http=ANY_PORT)
    for user in (ALICE, BOB):
        broker.client(user).reserve(GIB, name='secret"} 1\n# HELP')

    site = Site(broker)
    series = r'user_leased_bytes{user="a\"} 1\\\\\\x1b",uid="%d"}'
    site.wait_for_metrics({series % user.uid: GIB for user in (ALICE, BOB)})
    text = site.request("/metrics").text
    assert "secret" not in text
    checked = machine.run("promtool", "check", "metrics", input=text)
    assert checked.stdout + checked.stderr == ""


@pytest.mark.unsanitized
def test_the_alerts_fire_when_they_should(machine):
    machine.run("promtool", "check", "rules", "--lint-fatal", MONITORING / "alerts.yml")
    machine.run("promtool", "test", "rules", MONITORING / "alerts_test.yml")
    rules, tests = [(MONITORING / name).read_text() for name in ("alerts.yml", "alerts_test.yml")]
    assert set(re.findall(r"alert: (\w+)", rules)) == set(re.findall(r"alertname: (\w+)", tests))


@pytest.mark.unsanitized
def test_the_dashboards_queries_are_promql(machine):
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    assert queries
    rules = [
        {"record": f"query{number}", "expr": re.sub(r"\$__\w+", "5m", query)}
        for number, query in enumerate(queries)
    ]
    path = machine.folder / "queries.yml"
    path.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(queries)} rules found" in machine.run("promtool", "check", "rules", path).stdout


@pytest.mark.unsanitized
def test_the_rules_the_dashboard_and_the_manual_name_only_what_is_served(machine):
    broker = machine.start_broker(http=ANY_PORT)
    machine.cli("quota", "set", "--default", "--mem", "10G")
    broker.reserve(GIB)
    served = Site(broker).request("/metrics").text

    for path in MONITORING.iterdir():
        text = path.read_text().replace('\\"', '"')
        selectors = re.findall(r"(gpubroker_\w+)(?:{(.*?)})?", text)
        assert selectors, path
        for name, matchers in selectors:
            series = " ".join(re.findall(rf"^{name}\b.*", served, re.MULTILINE))
            assert series, f"{path.name}: {name}"
            for matcher in re.findall(r'\b(?:part|state|outcome|reason|method|le)="\w+"', matchers):
                assert matcher in series, f"{path.name}: {name}{{{matcher}}}"

    manual = Path(SOURCE, "docs/monitoring.md").read_text()
    listed = re.findall(r"^\| `gpubroker_(\w+)`", manual, re.MULTILINE)
    assert sorted(listed) == sorted(re.findall(r"# TYPE gpubroker_(\w+)", served))
