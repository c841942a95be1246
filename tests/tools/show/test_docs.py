"""The pages that teach the algorithms say what the code does."""

import itertools
import json
import math
import re
import subprocess
import sys

from harness import BUILD
from schedule_harness import ROOT, StudyTest, schedule, step

DOCS = ROOT / "docs"


def evaluate(formula, ranks):
    """The value of a formula such as 2S(N-1)/N, for a buffer of size 1."""
    terms = " ".join(re.findall(r"log₂N|\d+|\S", formula))
    products = re.sub(r"(?<=[\w)]) (?=[\w(])", " * ", terms.replace("log₂N", "L"))
    return eval(products, {"N": ranks, "L": math.log2(ranks), "S": 1})


def most_sent(document):
    """The share of its buffer that the busiest rank of an exported schedule sends, over all channels."""
    channels = [document["ranks"], *document.get("more_channels", [])]
    sent = [0] * len(document["ranks"])
    for rank in (rank for ranks in channels for rank in ranks):
        for each in itertools.chain(*rank["lanes"]):
            chunks = each["chunk"]["count"] if isinstance(each["chunk"], dict) else 1
            sent[rank["rank"]] += chunks * sum(isinstance(place, int) for place in each["to"])
    return max(sent) / document["chunks"] / len(channels)


class DocsTest(StudyTest):
    def test_the_pictures_are_current(self):
        script = ROOT / "tools" / "draw_pictures.py"
        subprocess.run([sys.executable, script, "--tutti", BUILD / "bin" / "tutti", "--into", self.folder], check=True)
        drawn = list(self.folder.iterdir())
        self.assertGreaterEqual(len(drawn), 12)
        for picture in drawn:
            stored = (DOCS / "pictures" / picture.name).read_text()
            self.assertTrue(picture.read_text() == stored, f"{picture.name} is out of date: run {script}")

    def test_the_links_lead_somewhere(self):
        for page in (ROOT / "README.md", *DOCS.glob("*.md")):
            prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
            for link, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)", prose):
                target = page.parent / link if link else page
                self.assertTrue(target.exists(), f"{page.name} links to {link}")
                if anchor:
                    headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                    self.assertIn(anchor, [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings], page)

    def test_the_sample_schedule_is_right(self):
        sample = re.search(r"```json\n(.*?)```", (DOCS / "schedules.md").read_text(), re.DOTALL)[1]
        self.assertIn("is a correct AllReduce", self.succeeds("tutti verify", self.save(sample.encode())))

    def test_the_ranges_mean_what_the_table_says(self):
        rows = re.findall(r"^\| `(\{.*\})` \| ([\d, ]+) \|$", (DOCS / "schedules.md").read_text(), re.MULTILINE)
        self.assertEqual(len(rows), 4)
        for text, listed in rows:
            named = [int(number) for number in listed.split(",")]
            rest = [chunk for chunk in range(8) if chunk not in named]
            # The root sends the range as one message. Its copy to the other rank is right only if those are the chunks.
            root = [
                step(json.loads(text), ["input"], ["output", 1]),
                *(step(n, ["input"], ["output", 1]) for n in rest),
            ]
            other = [step(chunk, [0], ["output"]) for chunk in (json.loads(text), *rest)]
            self.succeeds("tutti verify", self.save(schedule("Broadcast", 8, [root], [other], root=0, version=2)))

    def test_the_table_of_costs_is_right(self):
        table = re.search(r"\| Algorithm \| Collective .*?\n\n", (DOCS / "algorithms.md").read_text(), re.DOTALL)[0]
        rows = [[cell.strip() for cell in line.split("|")[1:5]] for line in table.strip().splitlines()[2:]]
        self.assertGreaterEqual(len(rows), 13)
        for (name, collectives, hops, sent), ranks in itertools.product(rows, (8, 32)):
            algorithm, _, size = name.partition(", ")
            for collective in collectives.split(", "):
                flags = f"{collective} --algo {algorithm} --ranks {ranks} --size {'1G' if 'large' in size else '1K'}"
                with self.subTest(flags):
                    self.assertRegex(self.succeeds(f"tutti show {flags}"), rf"\n{evaluate(hops, ranks):g} steps? and")
                    self.assertAlmostEqual(most_sent(self.built_in(flags)), evaluate(sent, ranks))
