import httpx
import pytest
from scipy.stats import binom

from k3repro.core.check_records import AnswerRecord
from k3repro.core.check_specs import AccuracyCheck, Checks, RetrievalCheck
from k3repro.core.check_work import expected_work
from k3repro.core.errors import BadInput, DownloadError, ServerError
from k3repro.core.specs import Arm
from k3repro.engines.openai.client import OpenAiClient
from k3repro.engines.sglang.client import SglangClient
from k3repro.tasks.accuracy import questions
from k3repro.tasks.accuracy.dataset import load_dataset
from k3repro.tasks.accuracy.exam import load_exam, measure_accuracy
from k3repro.tasks.accuracy.marking import number_in, text_in
from k3repro.tasks.accuracy.retrieval import build_haystack, measure_retrieval
from k3repro.tasks.accuracy.verdicts import accuracy_verdict, paired_verdict
from k3repro.tasks.run.journal import Run
from k3repro.tasks.serve.server import Server
from k3repro.warehouse.folder import RunFolder
from tests.doubles import records
from tests.doubles.pupil import ByteTokenizer, Pupil, serving, write_sums
from tests.support import ROOT

GSM8K = ROOT.parent / "shared" / "samples" / "gsm8k-test.jsonl"
COMPLETERS = pytest.mark.parametrize("completer", [SglangClient, OpenAiClient])


def sums(folder, count, **settings):
    return AccuracyCheck(dataset=str(write_sums(folder, count + 5)), questions=count, **settings)


def marked(wrong, count=200):
    return [AnswerRecord(n, "1", "2" if n in wrong else "1", n not in wrong) for n in range(count)]


def recipe_with(**checks):
    arms = {"tuned": Arm(), "baseline": Arm()}
    return records.recipe().model_copy(update={"checks": Checks(**checks), "arms": arms})


def new_run(home, **checks):
    record = records.run(recipe=recipe_with(**checks), cells=(), checks=())
    return Run(RunFolder(home / "runs" / record.run_id), record, -1)


def ask(run, arm, pupil, **info):
    with serving(pupil) as url:
        server = Server(run.add_launch(arm, [], {}), SglangClient(url, 60), info)
        questions.put_questions(run, server, questions.questions_for(run.recipe, None))
    return {(check.arm, check.name): check for check in run.record.checks}


@pytest.fixture(autouse=True)
def _byte_tokenizer(monkeypatch):
    monkeypatch.setattr(questions, "tokenizer_for", lambda *_: ByteTokenizer())


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("3 + 4 = 7\n#### 7\nThat took 2 steps.", "7"),
        ("#### $1,234.50 for 3 days", "1234.5"),
        ("#### -$5", "-5"),
        ("####\n\u221212.0", "-12"),
        ("#### 3/4", "0.75"),
        ("#### Step 1\n#### 2. Add them\nSo she has 100.", "100"),
        (r"It is $\boxed{70{,}000}$.", "70000"),
        ("That leaves 16-3", "3"),
        ("The sides are 1,2,30", "30"),
        ("About .5", "0.5"),
        ("I cannot say.", None),
        (r"She eats \(\boxed{42}\) apples over the 3 days.", "42"),
        (r"\boxed{\frac{1}{2}}", "0.5"),
        (r"\boxed{-\dfrac34} of 8", "-0.75"),
        (r"\boxed{2\frac{1}{2} \text{ m}^2}", "2.5"),
        (r"\boxed{3 \times 14 = \mathbf{42}}", "42"),
        (r"\boxed{\$1,\!250} and \boxed{}", "1250"),
        (r"\boxed{7}. No, I erred: \boxed{12\,000\text{ in 2 years}}", "12000"),
        (r"Of 2 it is \boxed{2\sqrt{3}}", None),
        ("#### Cost of 3 days\n3 * 14 = 42\n#### 2) Check\nIt holds.\n**42** for 3 days", "42"),
        ("#### 18\n\nAnother one: \\boxed{5}", "18"),
        ("3 + 4\n#### She has 7 after 2 days", "7"),
        ("The answer is 42 (3 x 14 = 42).\nCheck: 42 / 2 = 21.", "42"),
        ("To find the final answer, take 3 days.\nThat makes 42.", "42"),
        ("**Final Answer:**\n$1,200 over 3 days", "1200"),
        ("Answer: 16 - 3 = 13 eggs.\n13 * 2 = 26", "26"),
        ("**Day 3:** she has 5 + 5 = 10", "10"),
        ("<think>\\boxed{7}? No.\n#### 8</think>She has 9.", "9"),
        ("The answer is 7? No.<|close|>think<|sep|><|open|>response<|sep|>It is 9.", "9"),
        ("<think>That makes 9.", "9"),
    ],
)
def test_the_number_of_an_answer(text, number):
    assert number_in(text) == number


def test_an_unfinished_answer_counts_only_if_it_was_marked():
    assert number_in("First, 9 and", truncated=True) is None
    assert number_in("#### 9\nAlso 4", truncated=True) == "9"
    assert number_in(r"So \boxed{9}. To check, 4", truncated=True) == "9"
    assert number_in(r"<think>Perhaps \boxed{9}, or", truncated=True) is None
    assert number_in("The answer is 9", truncated=True) is None


def test_the_text_of_an_answer():
    texts = [' "The  Hague."\nIt lies', "Hmm.\n#### **C++**", "#### A", " "]
    assert list(map(text_in, texts)) == ["hague", "c++", "a", None]
    texts = ["<think>Lyon?</think>\nParis", r"So \boxed{\text{Paris}}", "So the answer is Paris."]
    assert set(map(text_in, texts)) == {"paris"}


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (
            '{"Problem": "a", "Target": 1234.125}\n{"prompt": "b", "answer": "So:\\n#### Paris."}',
            "utf-8",
        ),
        ('question,answer\na,"$1,234.125"\nb,PARIS\nb,paris\n', "utf-8-sig"),
        ("My quiz\r\nQuestion;Answer\r\na;1.234,125 €\r\n\r\nb;Paris\r\n", "utf-16"),
    ],
)
def test_questions_as_people_save_them(tmp_path, content, encoding):
    (tmp_path / "quiz").write_bytes(content.encode(encoding))
    found = [
        (p.question, p.expected, p.is_numeric)
        for p in load_dataset(str(tmp_path / "quiz")).problems
    ]
    assert found == [("a", "1234.125", True), ("b", "paris", False)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("question,answer\na,1\nb,\n", "quiz:3: expected one answer"),
        ('{"question": "a", "answer": [1]}', "quiz:1: expected one answer"),
        ('{"question": "a", "answer": "So ####"}', "quiz:1: the final answer must be one line"),
        ("question,answer\na,1\na,2\n", "quiz:3: an earlier row has another answer"),
        ("question;answer\na;1,024\n", "quiz:2: answer: 1,024 may have a decimal mark"),
        ("question,answer\na,1\n", "lower checks.accuracy.shots"),
        ("name,age\na,1\n", 'expected a "question" and an "answer"'),
    ],
)
def test_bad_questions_are_refused(tmp_path, content, message):
    (tmp_path / "quiz").write_text(content)
    with pytest.raises(BadInput, match=message):
        load_exam(AccuracyCheck(dataset=str(tmp_path / "quiz")))


def test_gsm8k_out_of_reach_names_the_setting_for_a_copy(monkeypatch):
    def offline(*_, **__):
        raise httpx.ConnectError("no network")

    monkeypatch.setattr(httpx, "stream", offline)
    with pytest.raises(DownloadError, match=r"--set checks\.accuracy\.dataset=FILE"):
        load_dataset("GSM8K")


@pytest.mark.skipif(not GSM8K.exists(), reason="needs a copy of GSM8K")
def test_a_copy_of_gsm8k_is_known_and_its_own_solutions_are_all_right():
    exam = load_exam(AccuracyCheck(dataset=str(GSM8K), questions=2000))
    assert str(exam) == "1,314 questions of gsm8k"
    assert all(p.is_numeric and number_in(p.solution) == p.expected for p in exam.problems)


@pytest.mark.skipif(not GSM8K.exists(), reason="needs a copy of GSM8K")
@pytest.mark.parametrize(
    "form",
    [
        "{working}So it is \\(\\boxed{{{answer}}}\\) over the 3 days.",
        "{working}\\[ \\boxed{{\\${answer} \\text{{ in 2 weeks}}}} \\]",
        "{working}The answer is {answer}. That took 3 steps.",
        "{working}That makes **{answer} in all** for the 3 of them.",
        "<think>{working}Is it \\boxed{{0.125}}? No.</think>It is {answer}.",
    ],
)
def test_gsm8k_s_solutions_as_reasoning_models_end_them(form):
    for problem in load_dataset(str(GSM8K)).problems:
        for answer in (int(problem.expected), int(problem.expected) + 1):
            text = form.format(working=problem.solution.partition("####")[0], answer=f"{answer:,}")
            assert number_in(text) == str(answer), text


def test_examples_are_never_scored_and_fewer_questions_are_the_first_of_more(tmp_path):
    check = sums(tmp_path, 20)
    many, few = (load_exam(check.model_copy(update={"questions": n})) for n in (500, 3))
    assert len(many.problems) == 20 and not set(many.problems) & set(many.examples)
    assert (few.problems, few.examples) == (many.problems[:3], many.examples)
    assert "<<" not in few.prompt(few.problems[0])


@COMPLETERS
@pytest.mark.parametrize(
    ("errs_on", "outcome"), [(lambda n: False, "passed"), (lambda n: n % 2, "failed")]
)
def test_a_server_that_errs_falls_through_the_floor(tmp_path, completer, errs_on, outcome):
    exam = load_exam(sums(tmp_path, 20, floor=0.92))
    with serving(Pupil(errs_on)) as url:
        check, rows = measure_accuracy(completer(url, 60), exam, "arm", 1)
    assert check.outcome == outcome and check.low < check.observed <= check.high
    assert [row.correct for row in rows] == [not errs_on(row.question) for row in rows]
    assert {row.output_tokens for row in rows} == {9}


@COMPLETERS
@pytest.mark.parametrize("fault", [{"status": 500}, {"finish": "abort"}])
def test_a_failed_request_is_no_wrong_answer(tmp_path, completer, fault):
    with serving(Pupil(), **fault) as url, pytest.raises(ServerError):
        measure_accuracy(completer(url, 60), load_exam(sums(tmp_path, 3)), "arm", 1)


def test_the_floor_spares_a_server_at_k3s_published_accuracy():
    outcomes = [accuracy_verdict(marked(range(n)), 0.92, "arm", 1).outcome for n in range(40)]
    assert outcomes == ["passed"] * 24 + ["failed"] * 16
    assert binom.sf(23, 200, 0.05) < 1e-4


@pytest.mark.parametrize("floor", [None, 0, 0.1])
def test_a_floor_that_cannot_fail_proves_nothing(floor):
    check = accuracy_verdict(marked([], 10), floor, "arm", 1)
    assert (check.outcome, check.observed) == ("skipped", 1)


@pytest.mark.parametrize(
    ("own", "standard", "outcome"),
    [
        (marked(range(6)), marked(range(4, 10)), "passed"),
        (marked([]), marked(range(30)), "passed"),
        (marked(range(2, 30)), marked(range(8)), "failed"),
        (marked(range(9), 9), marked([], 9), "skipped"),
        (marked([], 20), marked([], 21), "skipped"),
    ],
)
def test_the_paired_verdict(own, standard, outcome):
    assert paired_verdict(own, standard, "arm", 1).outcome == outcome


@pytest.mark.parametrize("order", [("tuned", "baseline"), ("baseline", "tuned")])
def test_an_arm_with_a_tenth_more_wrong_is_caught_across_a_resume(home, tmp_path, order):
    pupils = {"tuned": Pupil(lambda n: n % 10 == 0), "baseline": Pupil()}
    run = new_run(home, accuracy=sums(tmp_path, 120, floor=0.8))
    assert list(ask(run, order[0], pupils[order[0]])) == [(order[0], "accuracy")]
    checks = ask(Run(run.folder, run.record, -1), order[1], pupils[order[1]])
    paired = checks.pop(("tuned", "accuracy-paired"))
    assert [check.outcome for check in checks.values()] == ["passed", "passed"]
    assert paired.outcome == "failed" and paired.observed < paired.limit
    assert paired.low < -0.1 < paired.high < 0


def test_matching_a_broken_last_arm_shows_nothing(home, tmp_path):
    run = new_run(home, accuracy=sums(tmp_path, 30, floor=0.92))
    ask(run, "tuned", Pupil())
    assert (
        ask(run, "baseline", Pupil(lambda n: n % 3 == 0))["tuned", "accuracy-paired"].outcome
        == "skipped"
    )


def test_questions_too_long_for_the_context_are_refused_before_any_launch(tmp_path):
    with pytest.raises(BadInput, match="the context holds 2,048"):
        questions.questions_for(
            recipe_with(accuracy=sums(tmp_path, 3, answer_tokens=1900)), object()
        )


@pytest.mark.parametrize(("tokens", "needles"), [(1001, 5), (172_000, 32), (400, 1)])
def test_the_probe_has_its_exact_length_and_spreads_its_needles(tokens, needles):
    haystack = build_haystack(ByteTokenizer(), RetrievalCheck(needles=needles), tokens)
    text = bytes(haystack.token_ids).decode()
    assert (
        len(text) == tokens and text.startswith("<user>") and f"<assistant>{haystack.lead}" in text
    )
    places = [text.index(code) for code in haystack.codes.values()]
    diary = text.index("What are the codes") - places[0]
    assert places == pytest.approx([110 + n * diary / needles for n in range(needles)], abs=60)


def test_a_probe_too_short_for_its_needles():
    assert len(build_haystack(ByteTokenizer(), RetrievalCheck(), 10).token_ids) > 10
    with pytest.raises(BadInput, match="context_tokens: 5 needles"):
        build_haystack(ByteTokenizer(), RetrievalCheck(context_tokens=64), 10)


@COMPLETERS
@pytest.mark.parametrize(
    ("forgets", "found", "outcome"),
    [(0, [1, 1, 1, 1, 1], "passed"), (0.3, [0, 0, 1, 1, 1], "failed")],
)
def test_a_server_that_forgets_the_prompts_start_is_caught(completer, forgets, found, outcome):
    haystack, pupil = (
        build_haystack(ByteTokenizer(), RetrievalCheck(), 5000),
        Pupil(forgets=forgets),
    )
    with serving(pupil) as url:
        check, rows = measure_retrieval(completer(url, 60), haystack, "arm", 1)
    assert (check.outcome, [row.correct for row in rows], len(pupil.prompts)) == (outcome, found, 1)


@pytest.mark.parametrize("limit", ["max_total_num_tokens", "context_length", "max_req_input_len"])
def test_a_probe_that_the_server_cannot_hold_is_skipped(home, limit):
    run = new_run(home, retrieval=RetrievalCheck(context_tokens=1000))
    check = ask(run, "tuned", Pupil(), **{limit: 1100})["tuned", "retrieval"]
    assert check.outcome == "skipped" and "1,100 tokens cannot hold" in check.reason
    assert ask(run, "tuned", Pupil(), **{limit: 1200})["tuned", "retrieval"].outcome == "passed"


def test_the_work_to_expect():
    assert expected_work(recipe_with()) == []
    both = recipe_with(accuracy=AccuracyCheck(), retrieval=RetrievalCheck(context_tokens=9000))
    assert [(w.requests, w.concurrency) for w in expected_work(both)] == [(200, 64), (1, 1)]
    assert expected_work(both)[1].input_tokens == 9000


def test_retrieval_is_not_paid_for_after_a_shorter_probe_has_failed(home):
    run, pupil = new_run(home, retrieval=RetrievalCheck(context_tokens=1000)), Pupil()
    update = {"name": "logits-long", "context_tokens": 400}
    run.add_check(records.check("failed", "tuned").model_copy(update=update))
    assert (ask(run, "tuned", pupil)["tuned", "retrieval"].outcome, pupil.prompts) == (
        "skipped",
        [],
    )
