"""`tutti env`, and through it the reading of nccl.conf files and the findings that init shares."""

import codecs
import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

TUTTI = Path(os.environ["TUTTI_BUILD_DIR"]).resolve() / "bin" / "tutti"
PAGE = Path(__file__).resolve().parents[2] / "docs" / "settings.md"
USAGE = 6
CLEAN = "NCCL_ALGO=Ring;AllReduce:Tree\nNCCL_IB_HCA==mlx5_0:1\nNCCL_HOSTID=nœud#1\nNCCL_BUFFSIZE=65536\n"
CLEAN_VALUES = {
    "NCCL_ALGO": "Ring;AllReduce:Tree",
    "NCCL_IB_HCA": "=mlx5_0:1",
    "NCCL_HOSTID": "nœud#1",
    "NCCL_BUFFSIZE": 65536,
}


def each_line(form):
    return "".join(form.format(*line.split("=", 1)) for line in CLEAN.splitlines()).encode()


class EnvTest(unittest.TestCase):
    """Runs the command in an empty home, with no variables but those that a test gives."""

    def setUp(self):
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.conf = self.home / ".nccl.conf"

    def run_env(self, *flags, stdin="", **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("NCCL_", "TUTTI_"))}
        env = {**inherited, "HOME": str(self.home), **variables}
        command = [TUTTI, "env", *flags]
        return subprocess.run(command, env=env, input=stdin, capture_output=True, text=True, timeout=60, check=False)

    def output(self, *flags, **variables):
        result = self.run_env(*flags, **variables)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def report(self, **variables):
        return json.loads(self.output("--json", **variables))

    def variables(self, **variables):
        return {each["name"]: each for each in self.report(**variables)["variables"]}

    def findings(self, **variables):
        """As lines of text, less those about this machine's own file."""
        found = self.report(**variables)["findings"]
        return [f"{each['level']}: {each['text']}" for each in found if "/etc/nccl.conf" not in each["text"]]

    def expect_finding(self, pattern, **variables):
        found = self.findings(**variables)
        self.assertEqual(len(found), 1, found)
        self.assertRegex(found[0], pattern)

    def expect_refusal(self, cause, **variables):
        result = self.run_env(**variables)
        self.assertEqual(result.returncode, USAGE, result.stdout)
        self.assertIn(cause, result.stderr)


class Listing(EnvTest):
    def test_gives_value_source_and_meaning(self):
        self.conf.write_text("# Ours\nNCCL_ALGO=Tree\n")
        text = self.output(NCCL_BUFFSIZE="0x10000")
        self.assertRegex(text, rf"\nNCCL_ALGO +Tree +{self.conf}:2\n +Allowed algorithms")
        self.assertRegex(text, r"\nNCCL_BUFFSIZE +65536 +environment\n")
        self.assertRegex(text, r"\nTUTTI_INIT_TIMEOUT +600 +default\n")

    def test_opens_with_what_is_set_and_the_findings(self):
        text = self.output(NCCL_ALGO="Tree", NCCL_DEGUB="1")
        self.assertLess(text.index("NCCL_ALGO"), text.index("Did you mean"))
        self.assertLess(text.index("Did you mean"), text.index("TUTTI_INIT_TIMEOUT"))
        self.assertNotIn("TUTTI_INIT_TIMEOUT", self.output("--brief"))

    def test_json_has_a_version_and_the_value_both_as_written_and_as_understood(self):
        report = self.report()
        self.assertEqual(report["version"], 1)
        self.assertEqual([file["path"] for file in report["files"]], [str(self.conf), "/etc/nccl.conf"])
        size = self.variables(NCCL_BUFFSIZE="4M")["NCCL_BUFFSIZE"]
        self.assertEqual((size["value"], size["given"], size["must_agree"]), (4 << 20, "4M", True))

    def test_odd_text_stays_text(self):
        odd = 'a"b\\c\n\x1b[2J{}'
        self.assertEqual(self.variables(NCCL_HOSTID=odd)["NCCL_HOSTID"]["value"], odd)
        self.assertNotIn("\x1b", self.output(NCCL_HOSTID=odd))
        self.assertEqual(self.variables(NCCL_HOSTID=os.fsdecode(b"a\xffb"))["NCCL_HOSTID"]["value"], "a\ufffdb")

    def test_the_committed_page_is_up_to_date(self):
        self.conf.write_text("neither a file nor the environment changes the page")
        advice = "Regenerate it: build/bin/tutti env --markdown > docs/settings.md"
        self.assertEqual(self.output("--markdown", NCCL_ALGO="Tree"), PAGE.read_text(), advice)


class Files(EnvTest):
    def test_read_the_same_however_they_were_saved(self):
        forms = {
            "clean": CLEAN.encode(),
            "no last newline": CLEAN.strip().encode(),
            "UTF-8 mark": CLEAN.encode("utf-8-sig"),
            "joined files": each_line("\ufeff{}={}\n"),
            "Latin-1 comment": b"# caf\xe9\n" + CLEAN.encode(),
            "CRLF": each_line("{}={}\r\n"),
            "CR": each_line("{}={}\r"),
            "comments and blank lines": each_line("\n  # NCCL_ALGO=Tree\n \t\n{}={}  # it's a=b\n"),
            "export": each_line("export  {}={}\n"),
            "spaces": each_line("\t{} = {} \n"),
            "double quotes": each_line('{}="{}" # why\n'),
            "single quotes": each_line("{}='{}'\n"),
        }
        for form, content in forms.items():
            with self.subTest(form):
                self.conf.write_bytes(content)
                variables = self.variables()
                self.assertEqual({name: variables[name]["value"] for name in CLEAN_VALUES}, CLEAN_VALUES)
                self.assertEqual(self.findings(), [])

    def test_the_environment_beats_the_named_file_which_replaces_the_one_at_home(self):
        self.conf.write_text("NCCL_HOSTID=home\nTUTTI_INIT_TIMEOUT=1\n")
        named = self.home / "named.conf"
        named.write_text("NCCL_HOSTID=named\n")

        def values(**variables):
            listed = self.variables(**variables)
            return listed["NCCL_HOSTID"]["value"], listed["TUTTI_INIT_TIMEOUT"]["value"]

        self.assertEqual(values(NCCL_CONF_FILE=""), ("home", 1))
        self.assertEqual(values(NCCL_CONF_FILE=str(named)), ("named", 600))
        self.assertEqual(values(NCCL_CONF_FILE=str(named), NCCL_HOSTID="shell"), ("shell", 600))
        self.assertEqual(values(TUTTI_INIT_TIMEOUT=""), ("home", 600))

    def test_the_first_of_two_definitions_counts_with_a_warning(self):
        self.conf.write_text("NCCL_ALGO=Tree\nNCCL_ALGO=Ring\n")
        self.assertEqual(self.variables()["NCCL_ALGO"]["value"], "Tree")
        self.expect_finding(r"^warning: NCCL_ALGO=Ring \(.*:2\) has no effect: NCCL_ALGO=Tree \(.*:1\)")

    def test_a_malformed_line_is_named_and_passed_over(self):
        bad_lines = ["NCCL_ALGO", "NCCL_ALGO: Ring", "=Ring", "NCCL ALGO=Ring", 'NCCL_ALGO="Ring', 'NCCL_ALGO="a" b']
        for line in [*bad_lines, "export NCCL_ALGO=Ring NCCL_PROTO=LL", "[nccl]"]:
            with self.subTest(line):
                self.conf.write_bytes(f"# Ours\r\n\r\n{line}\r\nNCCL_DEBUG=WARN\r\n".encode())
                self.expect_finding(f"^warning: {self.conf}:3: ")
                self.assertEqual(self.variables()["NCCL_DEBUG"]["value"], "WARN")

    def test_utf16_is_refused_with_the_remedy(self):
        for form, content, line in [
            ("little-endian", codecs.BOM_UTF16_LE + CLEAN.encode("utf-16-le"), 1),
            ("big-endian", codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"), 1),
            ("no mark", f"# Ours\n{CLEAN}".encode("utf-16-le"), 1),
            ("no mark, big-endian", CLEAN.encode("utf-16-be"), 1),
            ("appended to UTF-8", CLEAN.encode() + "NCCL_PROTO=LL\r\n".encode("utf-16"), 5),
        ]:
            with self.subTest(form):
                self.conf.write_bytes(content)
                self.expect_refusal(f"{self.conf}:{line}: ")
                self.expect_refusal("UTF-16")
                self.expect_refusal("save it as UTF-8")

    def test_a_value_in_curly_quotes_is_refused_with_the_cause_and_is_not_shown(self):
        values = [text.encode() for text in ["“hush”", " ‘hush’ # why", "”hush”", "„hush“", '"hush”']]
        for value in [*values, "“hush”".encode("cp1252")]:
            with self.subTest(value):
                self.conf.write_bytes(b"# Ours\nTUTTI_TOKEN=" + value)
                self.expect_refusal(f"{self.conf}:2: the value of TUTTI_TOKEN is in curly quotes")
                self.assertNotIn("hush", self.run_env().stderr)

    def test_curly_quotes_inside_a_value_or_a_comment_are_ordinary_text(self):
        for written, value in [("o’brien # “why”", "o’brien"), ('"“a”"', "“a”")]:
            self.conf.write_bytes(f"# “Ours”\nNCCL_HOSTID={written}\n".encode())
            self.assertEqual(self.variables()["NCCL_HOSTID"]["value"], value)

    def test_size_is_limited(self):
        self.conf.write_bytes(b"NCCL_ALGO=Tree\n#".ljust(16 << 20))
        self.assertEqual(self.variables()["NCCL_ALGO"]["value"], "Tree")
        os.truncate(self.conf, (16 << 20) + 1)
        self.expect_refusal(f"{self.conf} is larger than 16 MiB")
        self.expect_refusal("larger than 16 MiB", NCCL_CONF_FILE="/dev/zero")
        self.conf.write_text("".join(f"NCCL_{number}=1\n" for number in range(2000)))
        self.expect_refusal(f"{self.conf}:1001: ")

    def test_may_be_pipes(self):
        listed = self.variables(stdin="NCCL_ALGO=Tree\n", NCCL_CONF_FILE="/dev/stdin")
        self.assertEqual(listed["NCCL_ALGO"]["value"], "Tree")
        os.mkfifo(self.conf)
        self.assertEqual(self.findings(), [], "a pipe with no writer is empty")

    def test_that_cannot_be_read_give_a_warning(self):
        self.expect_finding("^warning: NCCL_CONF_FILE .*absent: No such file", NCCL_CONF_FILE=str(self.home / "absent"))
        self.conf.mkdir()
        self.expect_finding("^warning: .*nccl.conf: Is a directory")

    def test_what_only_a_shell_would_do_is_pointed_out(self):
        for line, pattern in {
            "NCCL_DEBUG_FILE=$HOME/log": "^warning: .*not expanded",
            "NCCL_CONF_FILE=/other": "^warning: .*no effect in a file",
            "FI_PROVIDER=efa": "^note: FI_PROVIDER .*no effect",
        }.items():
            with self.subTest(line):
                self.conf.write_text(line)
                self.expect_finding(pattern)


class Findings(EnvTest):
    def test_a_misspelt_name_gets_a_suggestion(self):
        for written, meant in {
            "NCCL_SOCKET_IFNMAE": "NCCL_SOCKET_IFNAME",
            "NCCL_SOCKET_IF_NAME": "NCCL_SOCKET_IFNAME",
            "NCCL_IFNAME": "NCCL_SOCKET_IFNAME",
            "NCCL_DEGUB": "NCCL_DEBUG",
            "NCCL_DEBUG_LEVEL": "NCCL_DEBUG",
            "nccl_debug": "NCCL_DEBUG",
            "TUTTI_DEBUG": "NCCL_DEBUG",
            "NCCL_BUFFER_SIZE": "NCCL_BUFFSIZE",
            "NCCL_ALGORITHM": "NCCL_ALGO",
            "NCCL_DISABLE_P2P": "NCCL_P2P_DISABLE",
            "NCCL_MAX_CHANNELS": "NCCL_MAX_NCHANNELS",
            "NCCL_MIN_CHANNELS": "NCCL_MIN_NCHANNELS",
            "TUTTI_BAKEND": "TUTTI_BACKEND",
        }.items():
            with self.subTest(written):
                self.expect_finding(rf"^warning: {written} .*Did you mean {meant}\?$", **{written: "1"})

    def test_a_name_like_no_other_gets_none_and_its_value_is_not_shown(self):
        self.expect_finding("^warning: NCCL_PASSPHRASE is unknown[^?]*$", NCCL_PASSPHRASE="hush")
        self.assertNotIn("hush", self.output(NCCL_PASSPHRASE="hush"))

    def test_a_switch_that_exists_only_the_other_way_round_is_pointed_to(self):
        self.expect_finding("^warning: NCCL_NVLS_DISABLE .*NCCL_NVLS_ENABLE=0", NCCL_NVLS_DISABLE="1")
        self.expect_finding("^warning: NCCL_P2P_ENABLE .*NCCL_P2P_DISABLE=1", NCCL_P2P_ENABLE="0")

    def test_variables_with_no_effect_say_so_and_warn_unless_they_ask_for_what_happens_anyway(self):
        for name, futile, harmless in [
            ("NCCL_NVLS_ENABLE", "1", "0"),
            ("NCCL_MULTI_RANK_GPU_ENABLE", "0", "1"),
        ]:
            with self.subTest(name):
                self.expect_finding(f"^warning: {name}={futile} has no effect", **{name: futile})
                self.expect_finding(f"^note: {name}={harmless} has no effect", **{name: harmless})
        self.expect_finding("^warning: NCCL_LL_BUFFSIZE has no effect[^?]*$", NCCL_LL_BUFFSIZE="1")

    def test_values_that_real_nccl_reads_otherwise_are_pointed_out(self):
        self.expect_finding("^warning: .* read as 4194304, but real NCCL reads it as 4[.]", NCCL_BUFFSIZE="4M")
        self.expect_finding("^warning: .* read as 8192, but real NCCL reads it as 8[.]", NCCL_BUFFSIZE="8 KiB")
        self.expect_finding("^warning: .* read as 1, but real NCCL reads it as 0[.]", NCCL_SHM_DISABLE="on")
        self.expect_finding("^warning: .* read as 1, but real NCCL reads it as 0[.]", NCCL_P2P_DISABLE="2")
        self.expect_finding("^warning: .* read as LOC, but real NCCL ignores it", NCCL_NET_GDR_LEVEL="loc")
        self.expect_finding("^note: .* read as AF_INET, but real NCCL ignores it", NCCL_SOCKET_FAMILY="af_inet")

    def test_values_that_mean_nothing_give_a_warning(self):
        for value in ["many", "1.5", "4X", "99999999999999999999"]:
            self.expect_finding("^warning: .*the default is used", NCCL_MAX_NCHANNELS=value)
        self.expect_finding("^warning: NCCL_DEBUG=1 is not a level", NCCL_DEBUG="1")

    def test_each_value_that_would_fail_init_is_flagged_with_its_place(self):
        garbage = self.home / "garbage"
        garbage.write_text("neither XML nor JSON")
        fatal = dict.fromkeys(["NCCL_TOPO_FILE", "TUTTI_TUNING_FILE", "TUTTI_SCHEDULE_FILE"], str(garbage))
        fatal |= dict.fromkeys(["NCCL_ALGO", "NCCL_PROTO", "NCCL_NET", "NCCL_SOCKET_IFNAME", "TUTTI_BACKEND"], "nope")
        self.conf.write_text("".join(f"{name}={value}\n" for name, value in fatal.items()))
        found = {each["variable"]: each["text"] for each in self.report()["findings"] if each["fails_init"]}
        self.assertEqual(found.keys(), fatal.keys())
        for line, name in enumerate(fatal, 1):
            self.assertIn(f"({self.conf}:{line}) makes init fail", found[name])

    def test_a_former_name_gives_a_note(self):
        self.expect_finding("^note: NCCL_MIN_NRINGS=2 is read as NCCL_MIN_NCHANNELS", NCCL_MIN_NRINGS="2")

    def test_sound_settings_and_those_of_other_programs_give_nothing(self):
        others = """NCCL_VERSION NCCL_HOME NCCL_ROOT NCCL_ROOT_DIR NCCL_INCLUDE_DIR NCCL_LIB_DIR NCCL_TESTS_DEVICE
            NCCL_ASYNC_ERROR_HANDLING NCCL_BLOCKING_WAIT TORCH_NCCL_BLOCKING_WAIT TUTTI_BUILD_DIR TUTTI_TEST_RANK
            TUTTI_SOAK_ROUNDS TUTTI_JOB_TOKEN""".split()
        sound = {"NCCL_ALGO": "ring", "NCCL_DEBUG": "warn", "NCCL_IB_DISABLE": "false", "TUTTI_INIT_TIMEOUT": "1K"}
        self.assertEqual(self.findings(**dict.fromkeys(others, "1"), **sound), [])
