"""`gpubroker gres`. test_slurm.py shows that Slurm takes what it prints."""

from harness import MIB


def shards(broker):
    return [gpu.leasable_bytes // MIB for gpu in broker.call("GetStatus").gpus]


def test_each_card_has_a_shard_for_each_mib_that_can_be_leased(machine):
    broker = machine.start_broker(**{"gpu.1.headroom": "1G"})
    first, second = shards(broker)
    assert first - second == 768
    result = machine.cli("gres")
    assert result.stderr == ""
    assert result.stdout.splitlines() == [
        f"# For this node's line in slurm.conf: Gres=gpu:2,shard:{first + second}",
        "AutoDetect=off",
        "Name=gpu File=/dev/nvidia0",
        f"Name=shard File=/dev/nvidia0 Count={first}",
        "Name=gpu File=/dev/nvidia1",
        f"Name=shard File=/dev/nvidia1 Count={second}",
    ]
    broker.reserve(first * MIB, devices=["0"], wait_ms=0)


def test_cards_of_mixed_sizes_get_types_and_odd_files_get_links(new_machine):
    machine = new_machine("8G,3.95G,8G", minors="reversed")
    large, small, _ = shards(machine.start_broker())
    lines = machine.cli("gres").stdout.splitlines()
    assert lines[0].endswith(f"Gres=gpu:8g:2,gpu:4g:1,shard:8g:{2 * large},shard:4g:{small}")
    assert lines[2:6] == [
        "Name=gpu Type=8g File=/dev/nvidia2 Links=-1,0,0",
        f"Name=shard Type=8g File=/dev/nvidia2 Count={large}",
        "Name=gpu Type=4g File=/dev/nvidia1 Links=0,-1,0",
        f"Name=shard Type=4g File=/dev/nvidia1 Count={small}",
    ]


def test_only_the_brokers_cards_are_listed_and_outside_use_is_pointed_out(machine):
    machine.cuda("context 1", "alloc 1G")
    broker = machine.start_broker(devices="1")
    result = machine.cli("gres", "--json")
    uuid, (count,) = machine.cards()[1].uuid, shards(broker)
    assert result.json()["gpus"] == [
        {"index": 1, "uuid": uuid, "file": "/dev/nvidia1", "type": None, "shards": count}
    ]
    assert "outside the broker hold 1.3 GiB of GPU 1" in result.stderr


def test_it_refuses_where_a_card_is_hidden(machine, broker):
    (machine.folder / "nvidia1").touch()
    result = machine.cli("gres", env={"GPUBROKER_SIM_DEVICES": machine.folder}, status=77)
    assert result.stdout == ""
    assert "no device file for GPU 0" in result.stderr
