import json
from random import Random

import pytest

from bpfkit.errors import InputError
from bpfkit.sched.job_trace import TraceJob, write_trace
from bpfkit.sched.readers import ReadOptions, read_trace
from bpfkit.sched.readers.sensitivity import read_sensitivity
from bpfkit.sched.readers.servers import read_cluster
from bpfkit.sched.sim.workload import Workload

HEADER = "job_id,model,arrival_s,gpus,duration_s\n"
CSV = HEADER + "0,gnmt,0,1,1234.5\n1,,7.25,2,60\n"
NAMED = "arrival_s,gpus,duration_s,name\n"
BY_NAME = "name,arrival_s,gpus,duration_s\n"
SACCT = """JobID|JobName|User|Submit|Elapsed|State|AllocTRES
7|a|b|ann|2025-01-01T10:00:30|1-00:00:01|COMPLETED|cpu=4,gres/gpu:a100=2,gres/gpu=2,gres/gpumem=80
7.batch|batch||2025-01-01T10:00:30|1-00:00:01|COMPLETED|gres/gpu=2
8_1|"x|bob|2025-01-01T10:00:00|05:00|CANCELLED by 3|gres/gpu:v100=1
9|x|bob|2025-01-01T10:00:00|00:05:00|COMPLETED|cpu=1
10|x|bob|2025-01-01T10:00:00|00:05:00|RUNNING|gres/gpu=1
11|x|bob|2025-01-01T10:00:00|00:00:00|CANCELLED|
"""


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "input"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(save):
    return lambda content, format=None, **options: read_trace(save(content), ReadOptions(**options), format)


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", ";").replace("1234.5", "1.234,5").replace("7.25", "7,25"),
        CSV.replace("1234.5", '"1,234.50"').replace(",2,", ",2.0,").replace("gnmt", " GNMT "),
        "My jobs,,\n\n" + CSV.replace("\n", ",,\n,,,,\n").replace("arrival_s", "Arrival (s)"),
        HEADER + "0,gnmt,0,1,1234.5,\n1,,7.25,2,60,\n",
        HEADER + '# short, "and long\n0,gnmt,0,1,1234.5\n1,,7.25,2,60\n',
        'gpus,duration_s,arrival_s,model,note\n2,60,7.25,,"one, two,\nthree"\n1,1234.5,0,gnmt,y\n',
        "gpus,duration_s,arrival_s,model,comment\n2,6.0E+01,7.25,,x\n1,1234.5,0,gnmt,y\n",
    ],
)
def test_a_csv_gives_the_same_jobs_however_it_was_saved(read, content):
    assert read(content).jobs == [TraceJob(0, 0, 1, 1234.5, "gnmt"), TraceJob(1, 7.25, 2, 60)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV + "2,res81,0,1,5", r"line 4: unknown model 'res81'. Did you mean 'res18'"),
        (CSV + "2,,soon,1,5", "line 4: arrival_s is 'soon'"),
        (CSV + "2,,0,1.5,5", "line 4: gpus is 1.5, but must be a whole"),
        (CSV + "2,,0,1,-5", "line 4: duration_s is -5"),
        (CSV + "2,,0,1,1e999", "line 4: duration_s is '1e999'"),
        (CSV + "2,,0,1", "line 4: needs duration_s"),
        (CSV + "2,,0,1,1,234", "line 4: 6 cells"),
        (NAMED + "0,1,5,a\n9,1,1,234,\n", "line 3: 5 cells in a table of 4"),
        (NAMED + '0,1,5,a\n1,1,5,"b\n2,1,5,c\n', "line 3: a quote"),
        (NAMED + '0,1,5,"a\n', "line 2: a quote"),
        (NAMED + '0,1,5,"a\n1,1,5,"b\n2,1,5,c\n', "line 2: a quote"),
        ("3.5,1,5,a\n" + NAMED + "0,1,5,b\n", "line 1: this row is above the header, which is on line 2"),
        (SACCT.splitlines()[-1] + "\n" + SACCT, "line 1: this row is above the header"),
        (CSV + "Total,,7.25,3,1294.5", "line 4: this is a row of totals"),
        (BY_NAME + "a,0,1,5\nb,3,2,7\nSum,3,3,12", "line 4: this is a row of totals"),
        (BY_NAME + "Total:,,,12\na,0,1,5\nb,3,2,7", "line 2: this is a row of totals"),
        (BY_NAME + "a,01/04/2020,1,5\nb,02/04/2020,1,5", "line 2: .* tells the day from the month"),
        (BY_NAME + "a,2020-04-01,1,5\nb,17,1,5", "line 3: arrival_s is '17'; write every date"),
        (BY_NAME + "a,2020-04-01,1,5\nb,,1,5", "line 3: arrival_s is ''; write every date"),
        (BY_NAME + "a,2020-04-01 25:00,1,5", "line 2: arrival_s is '2020-04-01 25:00'"),
        (BY_NAME + "a,0,1,5\nsum,3,2,7\nTotal,3,3,12", "line 4: this is a row of totals"),
        ("submit_time,gpus,duration\n43922,1,5\n43923.545,1,5", "submit_time may hold a spreadsheet's dates"),
        (CSV + "2,,1700000000000,1,5", "line 4: .* check --time-unit"),
        (CSV + "1,,0,1,5", "line 4: job_id 1 is already on line 3"),
        ("arrival_s;gpus;duration_s\n0;1;1.234", "line 2: duration_s is '1.234'"),
        ("arrival_s,gpus,duration_s,iterations,iter_time_s\n0,1,500,10,2", "line 2: the duration is 500 s"),
        ("arrival_s,gpus,num_gpu,duration_s\n", "gpus and num_gpu both give gpus"),
        ("0,alexnet,0,10,1\n1,vgg,0,10,1", "line 2: unknown model 'vgg'"),
        ("a,b\n1,2", "expected a header with arrival_s"),
        ("", "expected a header"),
        (HEADER + "0,,0,0,5", "no job to replay; skipped 1 with no GPU"),
        ('[{"jobid": 1,\n', "line 2: not valid JSON"),
        ('[{"jobid": 1}]', "job 1: has no attempts"),
        ('{"meta": 1}', "has no list of jobs"),
        ("JobID|Submit|Elapsed\n", "has no AllocTRES column"),
        ("JobID   Elapsed  State\n------ -------- -----\n", "Export it with: sacct"),
        (SACCT.replace("05:00|CANC", "long|CANC"), "line 4: Elapsed is 'long'"),
    ],
)
def test_bad_input_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_row_that_starts_with_a_hash_is_counted_unless_it_is_quoted(read):
    trace = read(HEADER + '#7,,0,1,5\n# from May, 2 racks\n"#8",,3,2,6\n # 9,,4,1,5\n')
    assert trace.jobs == [TraceJob(0, 3, 2, 6, name="#8")]
    assert trace.skipped == {"commented out with #": 2}


def test_a_sensitivity_table_refuses_a_row_that_starts_with_a_hash(save):
    with pytest.raises(InputError, match="line 3: this row starts with #"):
        read_sensitivity(save("model,cores_per_gpu,mem_gb_per_gpu,speed\na,2,8,1\n#b,2,8,1\n"))


def test_synergys_traces_take_the_iteration_time_from_the_model(read):
    assert read("3,alexnet,12.0,100,4\n").jobs == [TraceJob(3, 12, 4, 60, "alexnet", 100, 0.6)]


def test_other_simulators_columns_in_minutes(read):
    content = "job_id,num_gpu,submit_time,iterations,model_name,duration\n"
    content += "b,1,9,5,vgg,2\nc,0,1,5,vgg,2\na,2,3,5,vgg,1"
    trace = read(content, keep_models=False, time_unit_s=60)
    assert trace.jobs == [TraceJob(0, 180, 2, 60, name="a"), TraceJob(1, 540, 1, 120, name="b")]
    assert trace.skipped == {"with no GPU": 1}


@pytest.mark.parametrize(
    ("later", "earlier"),
    [
        ("2020-04-13 13:05:00", "2020-04-02 00:00:00"),
        ("2020-04-13T21:05:00+08:00", "2020-04-02T00:00:00Z"),
        ("2020/04/13 13:05", "2020/04/02"),
        ("4/13/2020 1:05 PM", "4/2/2020 12:00 AM"),
        ("13/04/20 13:05", "02/04/20 0:00"),
        ("13.04.2020 13:05:00", "02.04.2020 00:00:00"),
        ("13-Apr-2020 13:05", "2-Apr-2020 00:00"),
        ('"April 13, 2020, 1:05:00 pm"', '"April 2, 2020, 12:00:00 am"'),
    ],
)
def test_the_layout_of_helios_and_acme_with_dates_as_arrivals(read, later, earlier):
    content = "job_id,user,gpu_num,cpu_num,state,submit_time,duration,queue\n"
    content += (
        f"1,u1,8,32,COMPLETED,{later},3600,10\n2,u2,1,4,FAILED,{earlier},600,0\n3,u2,0,4,FAILED,{earlier},1,0"
    )
    trace = read(content)
    gap_s = 11 * 86400 + 13 * 3600 + 300
    assert trace.jobs == [TraceJob(2, 0, 1, 600, user="u2"), TraceJob(1, gap_s, 8, 3600, user="u1")]
    assert trace.skipped == {"with no GPU": 1}
    assert trace.notes == ["duration is read as seconds; --time-unit says otherwise"]


def test_a_job_may_be_named_sum(read):
    trace = read(BY_NAME + "a,0,1,5\nb,1,1,7\nsum,2.5,2.0,9.0\ntotal,3,1,5\n")
    assert [job.name for job in trace.jobs] == ["a", "b", "sum", "total"]


def test_a_recorded_trace_reads_back(tmp_path):
    own = TraceJob(50, 1e7, 2, 9.5, cores_per_gpu=1.5, preemptible=False, user="a,b", name="=1+1")
    jobs = [*Workload(jobs=50, load=3, multi_gpu=True), own]
    write_trace(tmp_path / "trace.csv", jobs)
    assert read_trace(tmp_path / "trace.csv", ReadOptions()).jobs == jobs
    assert ",=1+1" not in (tmp_path / "trace.csv").read_text()


def test_sacct(read):
    trace = read(SACCT)
    assert trace.jobs == [
        TraceJob(0, 0, 1, 300, user="bob", name="8_1"),
        TraceJob(1, 30, 2, 86401, user="ann", name="7"),
    ]
    assert trace.skipped == {
        "with no GPU": 1,
        "that had not ended": 1,
        "that never ran": 1,
        "listed as a step of another": 1,
    }


def test_sacct_before_tres(read):
    content = "JobID|Submit|Start|End|NNodes|ReqGRES|\n1|100|160|200|2|gpu:v100:4|\n"
    assert read(content).jobs == [TraceJob(0, 0, 8, 40, name="1")]


def test_sacct_json(read):
    def job(id, end):
        gpus = [{"type": "gres", "name": "gpu", "count": 2}, {"type": "cpu", "name": None, "count": 8}]
        return {
            "job_id": id,
            "time": {"submission": 5, "elapsed": 70, "end": end},
            "tres": {"allocated": gpus},
        }

    assert read(json.dumps({"jobs": [job(1, 99), job(2, 0)]})).jobs == [TraceJob(0, 0, 2, 70, name="1")]


def test_philly(read):
    def attempt(start, end, gpus):
        end = f"2017-12-20 {end}:00:00" if isinstance(end, int) else end
        return {
            "start_time": f"2017-12-20 {start}:00:00",
            "end_time": end,
            "detail": [{"gpus": ["g"] * gpus}],
        }

    def job(name, day, *attempts):
        return {"jobid": name, "submitted_time": f"2017-{day} 00:00:00", "attempts": attempts}

    log = json.dumps(
        [
            job("retried", "12-20", attempt(10, 11, 8), attempt(11, "None", 8), attempt(12, 14, 4)),
            job("first", "09-01", attempt(10, 11, 1)),
            job("running", "12-20", attempt(10, None, 1)),
            job("queued", "12-20"),
        ]
    )
    assert read(log).jobs == [
        TraceJob(0, 0, 1, 3600, name="first"),
        TraceJob(1, 110 * 86400, 4, 10800, name="retried"),
    ]
    assert read(log, "philly-synergy").jobs == [TraceJob(0, 0, 4, 10800, name="retried")]


@pytest.mark.parametrize(
    "sample", [CSV, SACCT, "0,alexnet,0,10,1\n", '[{"attempts": [], "submitted_time": null}]']
)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(read, sample):
    random = Random(sample)
    for _ in range(300):
        letters = list(sample)
        for _ in range(random.randint(1, 4)):
            letters[random.randrange(len(letters))] = random.choice(["", *'\n,;|".-:09e²[{\0'])
        try:
            jobs = read("".join(letters)).jobs
        except InputError as error:
            assert "input" in str(error)
        else:
            assert all(job.gpus > 0 and job.duration_s >= 0 and job.arrival_s >= 0 for job in jobs)


def test_sensitivity_averages_repeats_and_bridges_gaps(save):
    table = "model,cores_per_gpu,mem_gb_per_gpu,speed\n"
    table += "Mine,2,8,0.9\nMine,2,8,1.1\nMine,4,8,2\nMine,4,16,\nMine,2,16,1"
    model = read_sensitivity(save(table))["mine"]
    assert (model.speed(3, 8), model.speed(4, 16), model.best_cores, model.best_memory_gb) == (1.5, 2, 4, 8)


def test_cluster_files_and_shapes(save):
    ini = "[CLUSTER]\nracks = 2\nservers_per_rack=1 ; few\n"
    ini += "[CLUSTER small]\nservers_per_rack=1\ngpus_per_server=2\n"
    from_file = read_cluster(
        str(save(ini + "cpus_per_server=8\ndram_per_server=64\n[SCHEDULER]\npolicy=FIFO"))
    )
    assert from_file.servers == read_cluster("2x8+1x2:8:64").servers
    assert (from_file.gpus, from_file.cores, from_file.memory_gb) == (18, 56, 1064)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[CLUSTER]\ngpu_per_server = 4", "Did you mean 'gpus_per_server'"),
        ("[CLUSTER]\nracks = 0", "racks is '0'"),
        ("[CLUSTER]\nracks = two", "racks is 'two'"),
        ("[SCHEDULER]", r"no \[CLUSTER\]"),
        ("racks = 1", "line: 1"),
    ],
)
def test_a_bad_cluster_file_is_named(save, content, message):
    with pytest.raises(InputError, match=message):
        read_cluster(str(save(content)))
