// Generates docs/settings.md: a fixed introduction, followed by tables that are made from the settings table.
#include "base/settings/table.h"
#include "tutti/env.h"

namespace tutti::cli {
namespace {

constexpr std::string_view kIntroduction = R"page(# Settings

<!-- Do not edit. To regenerate: build/bin/tutti env --markdown > docs/settings.md -->

`NCCL_*` variables have NCCL's meaning, and `TUTTI_*` variables cover what NCCL lacks. `tutti env` shows those that you
have set and where, the mistakes that it finds, and the [plugins](plugins.md). The rest follow, unless you give `--brief`.

## Where values come from

For each variable, the first definition counts:

1. the environment, where an empty value asks for the default;
2. the file that `NCCL_CONF_FILE` names or, if that is unset or empty, `~/.nccl.conf`;
3. `/etc/nccl.conf`.

The environment is read for each new communicator, and a file once in a process. A file has one `NAME=value` a line:

```sh
# Comments and blank lines are skipped.
NCCL_SOCKET_IFNAME=ib0
export NCCL_ALGO = "Ring"  # So are export, quotes and spaces.
```

Save it as UTF-8, with or without a byte order mark. Its lines may end in LF, CRLF or CR.
`~` and `$` are not expanded, and nothing is copied into the environment. Real NCCL understands only the plain form of
the second line, so keep to that in a file that both read.

Any other line is skipped with a warning, and so are a file that cannot be read and a missing `NCCL_CONF_FILE`. Init
fails with `ncclInvalidUsage` on a value in curly quotes and on a UTF-16 file, which real NCCL cannot read either, and on a
file over 16 MiB or with more than 1000 settings. An error that a file's setting causes names that file and line.

Open MPI gives a variable to the ranks on other hosts only if you name it: `mpirun -x NCCL_ALGO`.

## Values

| Written | Tutti reads | Real NCCL reads |
|---|---|---|
| `16`, `0x10`, `020` | 16 | 16 |
| `4M`, `4MB`, `4MiB`; also `K` and `G` | 4194304, with a warning | 4 |
| `true`, `on`, `yes` | 1, with a warning | 0 |
| `false`, `off`, `no` | 0 | 0 |
| Other text, for a number | The default, with a warning | Its leading digits, or 0 |
| `ring`, `simple` | `Ring`, `Simple` | The same |
| `af_inet`, `pxb` | `AF_INET`, `PXB`, and says so | Nothing |

The former names `NCCL_MIN_NRINGS`, `NCCL_MAX_NRINGS` and `NCCL_IB_GDR_LEVEL` stand for `NCCL_MIN_NCHANNELS`,
`NCCL_MAX_NCHANNELS` and `NCCL_NET_GDR_LEVEL`.

## Findings

Init reports the same findings as `tutti env`, each once in a process. A *warning* means that you do not get what you
asked for, from Tutti or from real NCCL, and it prints even without `NCCL_DEBUG`. A *note* prints at `NCCL_DEBUG=INFO`.

```
NCCL_SOCKET_IFNMAE is unknown, so it has no effect. Did you mean NCCL_SOCKET_IFNAME?
NCCL_BUFFSIZE=4M is read as 4194304, but real NCCL reads it as 4. Write 4194304.
```

Variables of build systems (`NCCL_HOME`, `NCCL_VERSION`), of PyTorch (`NCCL_BLOCKING_WAIT`) and of nccl-tests
(`NCCL_TESTS_*`) are passed over.

`tutti env` also tries each value as init would on this machine, and lists one that would fail as an *error*. It cannot
tell whether the ranks agree, or whether a file suits their number.

`tutti env` exits with 0, or with 6 for a malformed file. `tutti env --json` gives:

| Key | Content |
|---|---|
| `version` | 1 |
| `files` | For each file looked for: `path`, and `state` (`read`, `absent` or `unreadable`) |
| `variables` | For each: `name`, `value` (as understood), `given` (as written), `source` (`environment`, `FILE:LINE` or `default`), `default`, `has_effect`, `must_agree`, `meaning`. What is unset is `null` |
| `findings` | For each: `level` (`warning` or `note`), `variable`, `text`, `fails_init` |
| `plugins` | For each that would be used: `kind`, `name`, `path`, `version`, `devices` |
)page";

struct Section {
  SettingScope scope;
  std::string_view opening;
};

constexpr auto kSections = std::to_array<Section>({
    {SettingScope::logging,
     "Logging\n\nThese are read once in a process, and again by `ncclResetDebugInit` or as `NCCL_NO_CACHE` says."},
    {SettingScope::job,
     "Variables that all ranks must share\n\nIf they differ in their effect on the job, init fails on every rank, and "
     "says which ranks have which "
     "value."},
    {SettingScope::rank, "Variables that may differ between ranks"},
    {SettingScope::unused,
     "Variables with no effect\n\nSetting one of these, or any of NCCL's variables that this page does not list, gives "
     "a warning.\nThe default describes what Tutti does, and asking for that gives only a note."},
});

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (std::string_view("\\`*[]<|~").find(letter) != std::string_view::npos) result += '\\';
    result += letter;
  }
  return result;
}

}  // namespace

std::string settingsPage() {
  std::string page(kIntroduction);
  for (const Section& section : kSections) {
    page += fmt::format("\n## {}\n\n| Variable | Default | Meaning |\n|---|---|---|\n", section.opening);
    for (const SettingRow& row : kSettingRows) {
      if (row.scope != section.scope) continue;
      page += fmt::format("| `{}` | {} | {} |\n", row.name, escaped(row.fallback), escaped(row.help));
    }
  }
  return page;
}

}  // namespace tutti::cli
