"""Jobs with net and tuner plugins: the examples, other versions of them, and ones that fail."""

import json
import os
import tempfile
from pathlib import Path

from harness import BUILD, ToolTest, run
from planning_harness import LOGGED, logged_plans

LIBRARIES = BUILD / "lib"
SEARCH_PATH = {"LD_LIBRARY_PATH": f"{LIBRARIES}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
OVER_THE_NETWORK = {"NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1", "NCCL_IB_DISABLE": "1", "NCCL_DEBUG": "INFO"}
SWEEP = "--share-gpus -g 3 -b 1K -e 4M -f 64 -n 2 -w 0"
SMALL = "all_reduce_perf --share-gpus -g 2 -b 1K -e 1K -n 1"


class Net(ToolTest):
    def test_each_version_carries_collectives_and_pairwise_calls(self):
        for plugin, name in (("example", "Example"), ("v6", "Older"), ("v8", "Older")):
            for program in ("all_reduce_perf", "alltoall_perf"):
                with self.subTest(plugin=plugin, program=program):
                    log = self.succeeds(f"{program} {SWEEP}", NCCL_NET_PLUGIN=plugin, **SEARCH_PATH, **OVER_THE_NETWORK)
                    self.assertIn("Out of bounds values : 0 OK", log)
                    self.assertIn(f"via NET/{name}/0", log)
                    self.assertNotIn("via NET/Socket", log)

    def test_it_is_found_by_its_default_name_and_can_be_turned_off(self):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "libnccl-net.so").symlink_to(LIBRARIES / "libnccl-net-example.so")
            for variables, network in (
                ({}, "Example"),
                ({"NCCL_NET": "example"}, "Example"),
                ({"NCCL_NET_PLUGIN": "none"}, "Socket"),
                ({"NCCL_NET": "Socket"}, "Socket"),
            ):
                log = self.succeeds(f"{SMALL} -g 1 --procs 2", LD_LIBRARY_PATH=folder, **variables, **OVER_THE_NETWORK)
                self.assertIn(f"via NET/{network}/0", log)

    def test_its_devices_are_in_the_topology(self):
        with tempfile.TemporaryDirectory() as folder:
            dump = Path(folder, "topo.xml")
            self.succeeds(SMALL, NCCL_NET_PLUGIN="v8", NCCL_TOPO_DUMP_FILE=str(dump), **SEARCH_PATH, **OVER_THE_NETWORK)
            self.assertRegex(dump.read_text(), '<net name="older"[^>]* speed="25000"')

    def test_one_that_cannot_serve_is_named_and_passed_over_unless_it_was_asked_for(self):
        for plugin, cause in (
            ("absent", "NCCL_NET_PLUGIN=absent cannot be loaded"),
            ("v13", r"libnccl-net-v13\.so has version 13, and Tutti needs one of 11, 8, 6"),
            ("libnccl-tuner-example.so", "is no net plugin"),
            ("v8", r"No adapter among 4 slots(.|\n)*Older \(version 8, .*libnccl-net-v8\.so"),
        ):
            variables = {"NCCL_NET_PLUGIN": plugin, "PLUGIN_FAILS": "init", **SEARCH_PATH, **OVER_THE_NETWORK}
            log = self.succeeds(SMALL, **variables)
            self.assertRegex(log, cause)
            self.assertIn("via NET/Socket", log)
            result = run(SMALL, NCCL_NET="Older", **variables)
            self.assertNotEqual(result.returncode, 0)
            self.assertRegex(result.stdout, cause)

    def test_a_failure_in_use_ends_the_job_and_names_the_plugin_and_the_function(self):
        for function in ("connect", "test"):
            result = run(SMALL, NCCL_NET_PLUGIN="v11", PLUGIN_FAILS=function, **SEARCH_PATH, **OVER_THE_NETWORK)
            self.assertNotEqual(result.returncode, 0)
            self.assertRegex(result.stdout + result.stderr, f"plugin Older.*{function}")


class Tuner(ToolTest):
    def tuned(self, plugin, **variables):
        variables |= {"NCCL_TUNER_PLUGIN": plugin, "NCCL_MIN_NCHANNELS": "8", **SEARCH_PATH, **LOGGED}
        return self.succeeds(f"all_reduce_perf {SWEEP}", **variables)

    def test_each_version_chooses_the_algorithm_the_protocol_and_the_channels(self):
        for plugin in ("v4", "example", "v6"):
            log = self.tuned(plugin)
            self.assertIn("The example tuner serves 3 ranks on 1 nodes", log)
            self.assertEqual(logged_plans(log)[1 << 10][:2], ("TREE", "SIMPLE"))
            self.assertEqual(logged_plans(log)[4 << 20], ("RING", "SIMPLE", 4))

    def test_it_cannot_bring_back_what_a_variable_forbids(self):
        self.assertEqual(logged_plans(self.tuned("example", NCCL_ALGO="Ring"))[1 << 10][0], "RING")

    def test_the_cost_model_decides_where_it_cannot(self):
        untuned = logged_plans(self.tuned("none"))
        for plugin, failure, cause in (
            ("absent", "", "NCCL_TUNER_PLUGIN=absent cannot be loaded"),
            ("v3", "", r"libnccl-tuner-v3\.so has version 3"),
            ("v6", "init", "Newer .* failed to start"),
            ("v6", "getCollInfo", "Newer .* failed on AllReduce"),
        ):
            log = self.tuned(plugin, PLUGIN_FAILS=failure)
            self.assertRegex(log, f"WARN .*{cause}")
            self.assertEqual(logged_plans(log), untuned)

    def test_ranks_whose_tuners_disagree_get_an_error(self):
        result = run(SMALL, NCCL_TUNER_PLUGIN="v6", PLUGIN_FAILS="agreement", **SEARCH_PATH)
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("The tuner plugin must give all ranks the same answer", result.stderr)


class Reports(ToolTest):
    def test_env_lists_the_plugins_and_the_problems(self):
        variables = {"NCCL_NET_PLUGIN": "v8", "NCCL_TUNER_PLUGIN": "example", **SEARCH_PATH}
        plugins = json.loads(self.succeeds("tutti env --json", **variables))["plugins"]
        found = [(each["kind"], each["name"], each["version"]) for each in plugins]
        self.assertEqual(found, [("net", "Older", 8), ("tuner", "Example", 5)])
        self.assertIn("has version 13", self.succeeds("tutti env", NCCL_NET_PLUGIN="v13", **SEARCH_PATH))

    def test_doctor_does_so_too(self):
        for plugin, text in (("example", "Example (version 11"), ("v13", "has version 13")):
            self.assertIn(text, run("tutti doctor --json", NCCL_NET_PLUGIN=plugin, **SEARCH_PATH).stdout)
