//! `gpuslice metrics`: its figures, its server, and the dashboard in a real Prometheus.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{CONTEXT, DEADLINE, GIB, MIB, Machine, OUT_OF_MEMORY, Tenant, awaited, build, has_tool, stdout};

/// Would end a label and add another, if it were not escaped.
const AWKWARD_NAME: &str = r#"a",b="c\n} 1 # 模型\"#;
/// The text of the metrics.
pub struct Page(pub String);

impl Page {
    pub fn of(machine: &Machine) -> Self {
        Self(stdout(&mut machine.gpuslice("metrics --once")))
    }

    /// The only sample of a metric that has `label` among its labels.
    #[track_caller]
    fn sample(&self, metric: &str, label: &str) -> Option<f64> {
        let named = |line: &&str| line.split(['{', ' ']).next() == Some(&format!("gpuslice_{metric}"));
        let found: Vec<_> = self.0.lines().filter(named).filter(|line| line.contains(label)).collect();
        assert!(found.len() < 2, "{found:?}");
        Some(found.first()?.rsplit(' ').next()?.parse().unwrap())
    }

    fn slice(&self, metric: &str, name: &str) -> Option<f64> {
        self.sample(&format!("slice_{metric}"), &format!("slice={name:?}"))
    }

    pub fn first_card(&self, metric: &str) -> Option<f64> {
        let described = self.0.lines().find(|line| line.contains(r#"index="0""#))?;
        self.sample(metric, described.split('"').nth(1)?)
    }
}

/// Killed when dropped.
struct Server {
    child: Child,
    address: String,
}

impl Server {
    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, address: line.split('/').nth(2).unwrap().into() }
    }

    fn of(machine: &Machine) -> Self {
        Self::start(&mut machine.gpuslice("metrics --listen 127.0.0.1:0"))
    }

    /// A Prometheus that scrapes this server.
    fn prometheus(&self, machine: &Machine) -> Self {
        let job = json!({ "job_name": "gpuslice", "static_configs": [{ "targets": [self.address] }] });
        let settings = json!({ "global": { "scrape_interval": "1s" }, "scrape_configs": [job] });
        fs::write(machine.path().join("prometheus.yml"), settings.to_string()).unwrap();
        let log = machine.path().join("prometheus.log");
        let child = Command::new("prometheus")
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0"])
            .current_dir(machine.path())
            .stderr(File::create(&log).unwrap())
            .spawn();
        let mut server = Self { child: child.unwrap(), address: String::new() };
        server.address = awaited(|| {
            let log = fs::read_to_string(&log).unwrap();
            let announced = log.split_once(r#""Listening on" address="#).filter(|_| log.contains("Server is ready"));
            announced.and_then(|(_, rest)| rest.split_whitespace().next().map(String::from)).ok_or(log)
        });
        server
    }

    fn connect(&self, sent: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.write_all(sent.as_bytes()).unwrap();
        stream
    }

    /// The status and the body.
    fn ask(&self, request: &str) -> (u16, String) {
        let mut reply = String::new();
        self.connect(&format!("{request} HTTP/1.1\r\nHost: test\r\n\r\n")).read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    /// The first series that Prometheus has for a query, once it has one.
    fn query(&self, query: &str) -> Value {
        awaited(|| {
            let mut command = Command::new("promtool");
            command.args(["query", "--format=json", "instant", &format!("http://{}", self.address), query]);
            let found: Value = serde_json::from_str(&stdout(command.env("NO_PROXY", "*"))).unwrap();
            found.get(0).cloned().ok_or(format!("no series for {query}"))
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A slice that has every figure: it has both limits, and has been refused and throttled.
fn eventful(machine: &Machine, name: &str) -> Tenant {
    let mut command = machine.gpuslice("run --device 0 --memory 1GiB --compute 10% --name");
    let mut tenant = Tenant::open(command.args([name, "--"]).arg(build::tenant()));
    for command in ["launch kernel 0", "take plain 100", "take plain 500", "drop", "busy kernel 20000 3 1"] {
        tenant.must(command);
    }
    assert_eq!(tenant.status("take plain 1024"), OUT_OF_MEMORY);
    tenant
}

#[test]
fn a_slice_has_its_limits_and_its_use_in_base_units() {
    let machine = Machine::simulated();
    let _tenant = eventful(&machine, "job");
    let page = Page::of(&machine);
    let figure = |metric| page.slice(metric, "job").expect(metric);
    let sizes = ["memory_used_bytes", "memory_peak_bytes", "memory_limit_bytes", "last_refusal_bytes"].map(figure);
    let used = machine.used("job")[0];
    assert_eq!(sizes, [used, used + 500 * MIB, GIB, GIB].map(|bytes| bytes as f64));
    assert_eq!(["compute_limit_ratio", "refusals_total", "processes"].map(figure), [0.1, 1.0, 1.0]);
    assert!(figure("gpu_seconds_total") > 0.0 && figure("throttled_seconds_total") > 0.0, "{}", page.0);
    assert_eq!(page.first_card("card_memory_size_bytes"), Some((16 * GIB) as f64));
}

#[test]
fn compute_that_is_not_metered_is_the_drivers_figure_or_is_left_out() {
    let machine = Machine::simulated();
    let _tenants = [machine.tenant("--device 0 --name free"), machine.observer(), machine.tenant("--device 0")];
    let figures =
        ["", "utilization=60", "utilization=0", "utilization=60,nvmlDeviceGetProcessUtilization=6"].map(|faults| {
            let page = Page(stdout(machine.gpuslice("metrics --once").env("GPUSLICE_SIM_FAULTS", faults)));
            (page.slice("compute_used_ratio", "free"), page.first_card("card_busy_ratio"))
        });
    assert_eq!(figures, [(None, None), (Some(0.3), Some(0.6)), (Some(0.0), Some(0.0)), (None, Some(0.6))]);
}

#[test]
fn a_cards_figure_is_the_mean_of_its_samples_or_else_the_last() {
    let machine = Machine::simulated();
    let busy = ["utilization=60", "utilization=60,nvmlDeviceGetSamples=3"].map(|faults| {
        Page(stdout(machine.gpuslice("metrics --once").env("GPUSLICE_SIM_FAULTS", faults)))
            .first_card("card_busy_ratio")
    });
    assert_eq!(busy, [Some(0.6), Some(0.4)]);
}

#[test]
fn a_nested_slice_is_counted_once() {
    let machine = Machine::simulated();
    let mut outer = machine.run("--device 0 --name outer", build::gpuslice());
    let mut inner = Tenant::open(outer.args(["run", "--name", "inner", "--"]).arg(build::tenant()));
    inner.must("take plain 100");
    let mut stranger = Tenant::open(&mut machine.bare(build::tenant()));
    stranger.must("take plain 500");
    let page = Page::of(&machine);
    let inside = (CONTEXT + 100 * MIB) as f64;
    assert_eq!(page.sample("slice_memory_used_bytes", r#"parent="""#), Some(inside));
    assert_eq!(page.first_card("card_memory_outside_bytes"), Some((CONTEXT + 500 * MIB) as f64));
}

#[test]
fn slices_are_served_without_nvml() {
    let machine = Machine::simulated();
    let _tenant = machine.tenant("--name job");
    let output = machine.gpuslice("metrics --once").env("GPUSLICE_SIM_FAULTS", "nvmlInit_v2=9").output().unwrap();
    let page = Page(String::from_utf8(output.stdout).unwrap());
    assert_eq!([page.sample("driver_up", ""), Page::of(&machine).sample("driver_up", "")], [Some(0.0), Some(1.0)]);
    assert_eq!(page.slice("memory_used_bytes", "job"), Some(CONTEXT as f64));
    assert_eq!(page.sample("card_memory_outside_bytes", ""), None);
}

#[test]
fn a_damaged_slice_is_counted_and_hides_no_other() {
    let machine = Machine::simulated();
    let _tenants =
        ["hurt", "whole"].map(|name| Tenant::idle(&mut machine.run(&format!("--name {name}"), build::tenant())));
    File::options().write(true).open(machine.path().join("hurt.gpuslice")).unwrap().write_all(b"junk").unwrap();
    let page = Page(String::from_utf8(machine.gpuslice("metrics --once").output().unwrap().stdout).unwrap());
    assert_eq!([page.sample("unreadable_slices", ""), page.slice("info", "whole")], [Some(1.0); 2]);
}

#[test]
fn each_scrape_is_fresh_and_nothing_else_is_served() {
    let machine = Machine::simulated();
    let server = Server::of(&machine);
    let used = || Page(server.ask("GET /metrics").1).slice("memory_used_bytes", "job");
    let tenant = machine.tenant("--name job");
    assert_eq!(used(), Some(CONTEXT as f64));
    drop(tenant);
    assert_eq!(used(), None);
    let statuses = ["GET /metrics?a=b", "GET /", "POST /metrics", "not a request"].map(|request| server.ask(request).0);
    assert_eq!(statuses, [200, 404, 405, 400]);
}

#[test]
fn idle_clients_neither_block_a_scrape_nor_pile_up() {
    let machine = Machine::simulated();
    let server = Server::of(&machine);
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", server.child.id())).unwrap().count();
    let _idle: Vec<_> = ["", "GET /metr"].iter().cycle().take(300).map(|sent| server.connect(sent)).collect();
    assert_eq!(server.ask("GET /metrics").0, 200);
    assert!((64..100).contains(&descriptors()), "{}", descriptors());
}

#[test]
fn an_address_that_cannot_be_used() {
    let machine = Machine::simulated();
    let server = Server::of(&machine);
    let refusals = ["9477", "127.0.0.1:99999", &server.address]
        .map(|address| machine.refusal(machine.gpuslice("metrics --listen").arg(address)));
    assert_snapshot!(refusals.join("\n").replace(&server.address, "[TAKEN]"), @r#"
    2 gpuslice: the address "9477" cannot be used: invalid socket address; write HOST:PORT
    2 gpuslice: the address "127.0.0.1:99999" cannot be used: invalid port value; write HOST:PORT
    1 gpuslice: cannot listen on "[TAKEN]": Address already in use (os error 98); give another with --listen
    "#);
    assert!(stdout(&mut machine.gpuslice("metrics --help")).contains("127.0.0.1:9477]"), "loopback is the default");
}

#[test]
fn promtool_finds_no_fault() {
    if !has_tool("promtool") {
        return;
    }
    let machine = Machine::simulated();
    let _tenant = eventful(&machine, AWKWARD_NAME);
    let (file, page) = (machine.path().join("page"), Page::of(&machine));
    assert_eq!(page.slice("refusals_total", AWKWARD_NAME), Some(1.0));
    fs::write(&file, page.0).unwrap();
    assert_eq!(stdout(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(file).unwrap())), "");
}

#[test]
fn prometheus_scrapes_names_intact_and_answers_the_whole_dashboard() {
    if !has_tool("prometheus") || !has_tool("promtool") {
        return;
    }
    let machine = Machine::simulated();
    let _tenant = eventful(&machine, AWKWARD_NAME);
    let server =
        Server::start(machine.gpuslice("metrics --listen 127.0.0.1:0").env("GPUSLICE_SIM_FAULTS", "utilization=40"));
    let prometheus = server.prometheus(&machine);
    let quota = prometheus.query("gpuslice_slice_memory_limit_bytes");
    assert_eq!([&quota["metric"]["slice"], &quota["value"][1]], [AWKWARD_NAME, &GIB.to_string()]);

    let text = include_str!("../../../../contrib/grafana-dashboard.json");
    let page = Page(server.ask("GET /metrics").1);
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    for metric in words.filter(|word| word.starts_with("gpuslice_")) {
        assert!(page.0.contains(&format!("# TYPE {metric} ")), "{metric} is not served");
    }
    let dashboard: Value = serde_json::from_str(text).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let variables = [("$__rate_interval", "1m"), ("$instance", ".*"), ("$card", ".*"), ("$slice", ".*")];
    for query in targets.map(|target| target["expr"].as_str().unwrap()) {
        prometheus.query(&variables.iter().fold(query.to_owned(), |query, (name, value)| query.replace(name, value)));
    }
}
