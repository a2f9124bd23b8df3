"""Writes the sample transcript: a made-up session in which an agent moves a billing service off floats.

Run from the repository's root. The same seed gives the same bytes.
"""

import gzip
import json
import random
from pathlib import Path

TARGET = Path("src/foldline/transcripts/sample.json.gz")

SYSTEM = """You are a coding agent working in the repository at /srv/tallybook, a Python billing service.
Read a file before you edit it. Edits replace one exact, unique string.
Run the tests that cover a change before you report it as done.
Keep replies short, name the files you changed, and answer in the user's language.
Ask before any action that cannot be undone."""

TOOLS = {
    "read_file": ("Read a text file, with line numbers.", ["path"]),
    "edit_file": ("Replace one exact, unique string in a file.", ["path", "old", "new"]),
    "grep": ("Search the repository for a regular expression.", ["pattern"]),
    "bash": ("Run a shell command in the repository's root.", ["command"]),
    "query_db": ("Run read-only SQL on the staging database. Returns JSON records.", ["sql"]),
}

# Each task is what the user says, the module that it leads to, and that module's subject.
TASKS = [
    (
        "Invoice totals are off by a cent for some customers (ticket BILL-4821). Move the money code from "
        "float to Decimal, starting with invoices. Never edit files in migrations/. Add no dependencies.",
        "billing/invoices",
        "invoice",
    ),
    ("Good. Tax next. Keep every public function's signature exactly as it is.", "billing/taxes", "tax_line"),
    (
        "Correction: finance wants ROUND_HALF_EVEN, not ROUND_HALF_UP. Fix that, then do discounts.",
        "billing/discounts",
        "discount",
    ),
    (
        "Last night's settlement run failed. Look at logs/settlement.log and fix it.",
        "jobs/settlement",
        "payout",
    ),
    (
        "Which refunds on staging are out of balance? Check, then convert that module.",
        "payments/refunds",
        "refund",
    ),
    (
        "No, do not run the backfill, on staging or anywhere else. Go on with credits.",
        "billing/credits",
        "credit",
    ),
    (
        "接下来处理汇率模块。注意：日元没有小数位，不要改动 config/currencies.toml。",
        "payments/exchange",
        "quote",
    ),
    ("很好。订阅模块也一样处理，代码注释请保持英文。", "plans/subscriptions", "renewal"),
    (
        "Now metered usage. From here on, run ruff on each file that you touch.",
        "plans/metering",
        "usage_entry",
    ),
    (
        "Do the ledger too. Posted entries are immutable, so only change how new ones add up.",
        "ledger/journal",
        "posting",
    ),
    (
        "Statements are next. The CSV column order must stay the same for the bank.",
        "reports/statements",
        "statement",
    ),
    ("Convert the late fees, and leave the 14-day grace period alone.", "billing/dunning", "late_fee"),
    (
        "Last one: the chargeback handler. Do not log card numbers while you debug.",
        "payments/disputes",
        "chargeback",
    ),
]
VERBS = [
    "compute",
    "apply",
    "prorate",
    "reconcile",
    "preview",
    "allocate",
    "adjust",
    "accrue",
    "settle",
    "estimate",
    "split",
    "reverse",
]
AMOUNTS = [
    "subtotal",
    "balance",
    "surcharge",
    "net_amount",
    "gross_amount",
    "deposit",
    "remainder",
    "carryover",
]
FILTERS = ["is_voided", "is_draft", "is_disputed", "is_archived", "is_trial", "is_exempt"]
GROUPS = ["account_id", "currency", "region_code", "plan_id", "cost_center"]
REMARKS = [
    "`{name}` rounds a float, so the error depends on the order of the rows. Converting it.",
    "The same pattern is in `{name}`.",
    "`{name}` multiplies by the rate before rounding; that has to happen in Decimal.",
    "Next is `{name}`, which its callers compare for equality.",
]

AUDIT = '''
def list_{noun}s_by_{group}(store: Store, period: Period) -> dict[str, list[{cls}]]:
    """Group the period's {words}s for the audit export."""
    groups: dict[str, list[{cls}]] = defaultdict(list)
    for page in store.paginate("{noun}s", period=period, page_size={size}):
        for {noun} in map({cls}.from_row, page):
            if not {noun}.{flag}:
                groups[{noun}.{group}].append({noun})
    metrics.gauge("{noun}.groups.{group}", len(groups))
    return dict(sorted(groups.items()))
'''
ARITHMETIC = '''
def {name}(store: Store, account_id: str, period: Period, rate: float = {rate}):
    """{verb} the {amount} of an account's {words}s."""
    {noun}s = [row for row in store.{noun}s(account_id, period) if not row.{flag}]
    if len({noun}s) > {size}:
        raise {cls}Error("E{code}: too many {words}s in one period", account_id)
    {amount} = sum(row.{amount} for row in {noun}s)
    logger.debug("{name} account=%s rows=%d", account_id, len({noun}s))
{line}
'''
TEST = """
def test_{name}(store, march):
    account = make_account(store, "acct_{code}")
    for amount in ("{first}", "{second}"):
        make_{noun}(store, account, amount=amount, period=march)
    result = {name}(store, account.id, march, rate=1)
    assert str(result) == "{total:.2f}"
"""


class Module:
    def __init__(self, rng, name, noun):
        self.rng = rng
        self.noun = noun
        self.path = f"src/tallybook/{name}.py"
        self.test_path = "tests/{}/test_{}.py".format(*name.split("/"))
        self.pending = {}
        self.tests = f"from tallybook.{name.replace('/', '.')} import *\nfrom tests.factories import *\n"
        self.names = []
        cls = noun.title().replace("_", "")
        self.text = (
            "import logging\nfrom collections import defaultdict\n\nfrom tallybook import metrics\n"
            f"from tallybook.models import {cls}, {cls}Error, Period\n"
            "from tallybook.money import *\nfrom tallybook.store import Store\n\n"
            "logger = logging.getLogger(__name__)\n"
        )
        common = {"noun": noun, "cls": cls, "words": noun.replace("_", " ")}
        pairs = rng.sample([(verb, amount) for verb in VERBS for amount in AMOUNTS], rng.randint(20, 36))
        for verb, amount in pairs:
            self.add_function(verb, amount, common)
        for group in rng.sample(GROUPS, rng.randint(2, 5)):
            self.text += "\n" + AUDIT.format(group=group, size=500, flag=rng.choice(FILTERS), **common)

    def add_function(self, verb, amount, common):
        rng = self.rng
        name = f"{verb}_{self.noun}_{amount}"
        self.names.append(name)
        if len(self.pending) < 2 or (len(self.pending) < 5 and rng.random() < 0.09):
            line = self.pending[name] = f"    return round(float({amount}) * rate, 2)  # {verb}"
        else:
            line = f"    return to_money({amount} * as_decimal(rate), store.currency_of(account_id))"
        values = {"name": name, "code": rng.randint(1000, 9999), **common}
        self.text += "\n" + ARITHMETIC.format(
            verb=verb.title(),
            amount=amount,
            line=line,
            rate=rng.choice([1.0, 0.19, 0.075, 0.029]),
            flag=rng.choice(FILTERS),
            size=rng.choice([200, 1000, 5000]),
            **values,
        )
        first, second = rng.randint(100, 99999) / 100, rng.randint(100, 9999) / 100
        self.tests += "\n" + TEST.format(first=first, second=second, total=first + second, **values)


class Session:
    def __init__(self):
        self.rng = random.Random(4821)
        self.messages = [{"role": "system", "content": SYSTEM}]
        self.modules = [Module(self.rng, name, noun) for _, name, noun in TASKS]
        self.lint = False

    def say(self, role, text):
        self.messages.append({"role": role, "content": text})

    def step(self, text, *calls):
        """One reply and its results. Each call is a tool's name, its arguments and its result."""
        tool_calls, results = [], []
        for name, arguments, result in calls:
            call_id = f"call_{self.rng.getrandbits(64):016x}"
            function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
            tool_calls.append({"id": call_id, "type": "function", "function": function})
            results.append({"role": "tool", "tool_call_id": call_id, "content": result})
        self.messages += [{"role": "assistant", "content": text, "tool_calls": tool_calls}, *results]

    def grep(self, pattern, modules):
        hits = [
            f"{module.path}:{number}:{line}"
            for module in modules
            for number, line in enumerate(module.text.splitlines(), 1)
            if pattern in line
        ]
        return "grep", {"pattern": pattern.replace("(", r"\(")}, "\n".join(hits) or "No matches."

    def pytest(self, module):
        lines = [f"collected {len(module.names)} items", ""]
        for name in module.names:
            lines.append(
                f"{module.test_path}::test_{name} {'FAILED' if name in module.pending else 'PASSED'}"
            )
        for name in module.pending:
            cents = self.rng.randint(1000, 90000)
            lines += [
                f"\n________ test_{name} ________",
                f">       result = {name}(store, account.id, march, rate=1)",
                f"E       AssertionError: assert '{(cents - 1) / 100:.2f}' == '{cents / 100:.2f}'",
            ]
        failed = f"{len(module.pending)} failed, " if module.pending else ""
        passed = len(module.names) - len(module.pending)
        lines.append(f"==== {failed}{passed} passed in {self.rng.uniform(0.4, 3):.2f}s ====")
        return bash(f"pytest -v {module.test_path}", "\n".join(lines))

    def convert(self, module):
        self.step(
            f"Reading {module.path} and its tests.",
            read(module.path, module.text),
            read(module.test_path, module.tests),
        )
        self.step(None, self.grep("round(float(", [module]))
        self.step("Running the tests first, to see which of these show.", self.pytest(module))
        names = list(module.pending)
        for name in names:
            old = module.pending.pop(name)
            amount = old.split("float(")[1].split(")")[0]
            new = f"    return to_money({amount} * as_decimal(rate), store.currency_of(account_id))"
            module.text = module.text.replace(old, new)
            self.step(self.rng.choice(REMARKS).format(name=name), edit(module.path, old, new))
        lint = [bash(f"ruff check {module.path}", "All checks passed!")] if self.lint else []
        self.step(None, self.pytest(module), *lint)
        done = self.modules[: self.modules.index(module)]
        if done:
            earlier = self.rng.choice(done)
            name = self.rng.choice(earlier.names)
            self.step(f"`{name}` feeds into this, so I am checking that it agrees.", self.grep(name, done))
            self.step(None, bash(f"pytest -q {earlier.test_path}::test_{name}", "1 passed in 0.21s"))
        return ", ".join(f"`{name}`" for name in names)

    def explore(self):
        files = [path for module in self.modules for path in (module.path, module.test_path)]
        files += ["src/tallybook/money.py", "config/currencies.toml", "scripts/backfill_refunds.py"]
        self.step(
            "I will start with the layout and every place that rounds a float.",
            bash("git ls-files", "\n".join(sorted(files))),
            self.grep("round(float(", self.modules),
        )
        money = (
            "import decimal\n\n\ndef as_decimal(value):\n    return decimal.Decimal(str(value))\n\n\n"
            "def to_money(amount, currency):\n"
            "    return amount.quantize(currency.minor_unit, rounding=decimal.ROUND_HALF_UP)\n"
        )
        self.step(None, read("src/tallybook/money.py", money))

    def correct_rounding(self):
        self.step(
            "All converted code rounds through `to_money`, so one edit covers it.",
            edit("src/tallybook/money.py", "decimal.ROUND_HALF_UP", "decimal.ROUND_HALF_EVEN"),
        )
        self.step(None, *map(self.pytest, self.modules[:2]))

    def read_log(self):
        rng, module = self.rng, self.modules[3]
        lines = []
        for second in range(640):
            lines.append(
                f"02:{second // 60:02}:{second % 60:02} INFO settlement worker={rng.randint(1, 8)} "
                f"payout=po_{rng.getrandbits(32):08x} {rng.choice(['queued', 'matched', 'posted'])} "
                f"amount={rng.randint(100, 900000) / 100:.2f} took={rng.randint(3, 240)}ms"
            )
        lines[371:371] = [
            "02:06:10 ERROR settlement batch=stl_7f3a9c21 does not balance: expected 48210.07, got 48210.06",
            "Traceback (most recent call last):",
            f'  File "{module.path}", in {next(iter(module.pending))}',
            "tallybook.models.PayoutError: E7310: batch total differs from the sum of its payouts",
        ]
        self.step(None, bash("cat logs/settlement.log", "\n".join(lines)))
        self.check_batch("Batch stl_7f3a9c21 is one cent short. That is the float rounding again.")

    def check_batch(self, text):
        sql = "select status, attempts from settlement_batches where id = 'stl_7f3a9c21'"
        self.step(text, ("query_db", {"sql": sql}, '[{"status": "held", "attempts": 3}]'))

    def query_refunds(self):
        rng = self.rng
        rows = [
            {
                "refund_id": f"rf_{rng.getrandbits(32):08x}",
                "account_id": f"acct_{rng.randint(1000, 9999)}",
                "currency": rng.choice(["EUR", "USD", "GBP"]),
                "amount_cents": rng.randint(100, 90000),
                "drift_cents": rng.choice([-1, 1]),
                "status": rng.choice(["settled", "pending"]),
                "reason": rng.choice(["duplicate", "downgrade", "goodwill", None]),
            }
            for _ in range(60)
        ]
        self.step(
            None, ("query_db", {"sql": "select * from refunds where drift_cents <> 0"}, json.dumps(rows))
        )
        sql = f"select amount_cents from refund_lines where refund_id = '{rows[7]['refund_id']}'"
        lines = [{"amount_cents": rows[7]["amount_cents"] - rows[7]["drift_cents"]}]
        self.step(
            "Sixty refunds are a cent off. Checking one.", ("query_db", {"sql": sql}, json.dumps(lines))
        )

    def play(self):
        openings = {0: self.explore, 2: self.correct_rounding, 3: self.read_log, 4: self.query_refunds}
        for number, ((request, _, _), module) in enumerate(zip(TASKS, self.modules, strict=True)):
            self.say("user", request)
            self.lint = self.lint or "ruff" in request
            if number in openings:
                openings[number]()
            names = self.convert(module)
            report = f"Converted {names} in {module.path}. Its {len(module.names)} tests pass."
            if not request.isascii():
                report = f"已将 {module.path} 中的 {names} 改为 Decimal，小数位数取自币种配置，测试全部通过。"
            if number == 4:
                report += " Shall I run scripts/backfill_refunds.py to repair the 60 stored refunds?"
            self.say("assistant", report)
        self.say("user", "Is the batch that failed the other night still on hold?")
        self.check_batch(None)
        self.say(
            "assistant",
            "Yes, stl_7f3a9c21 is held after 3 attempts. It should balance once this is deployed.",
        )
        self.say("user", "Run everything once more and commit with the ticket number. Do not push.")
        self.step(None, *map(self.pytest, self.modules), self.grep("round(float(", self.modules))
        self.step(None, bash('git commit -qam "Use Decimal for money (BILL-4821)"', "(no output)"))
        self.say(
            "assistant", "All tests pass. Committed for BILL-4821 and not pushed; the backfill was not run."
        )


def read(path, text):
    return (
        "read_file",
        {"path": path},
        "\n".join(f"{n}\t{line}" for n, line in enumerate(text.splitlines(), 1)),
    )


def edit(path, old, new):
    return "edit_file", {"path": path, "old": old, "new": new}, f"Edited {path}: 1 replacement."


def bash(command, output):
    return "bash", {"command": command}, output


def tool(name, description, arguments):
    properties = {argument: {"type": "string"} for argument in arguments}
    parameters = {"type": "object", "properties": properties, "required": arguments}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def body():
    session = Session()
    session.play()
    tools = [tool(name, *definition) for name, definition in TOOLS.items()]
    return {"model": "claude-sonnet-4-5", "tools": tools, "messages": session.messages}


if __name__ == "__main__":
    TARGET.write_bytes(gzip.compress(json.dumps(body(), ensure_ascii=False).encode(), mtime=0))
