//! Says which samples each row of the report compares.

use crate::Contestant::{
    self, Go, GoForEachCluster, GoPlugin, KubeRs, NoHistory, Oarlock, OneGoBinary, OneGoProcess, PythonPlugin,
    TrimmedGo, WideGo,
};
use crate::go_plugins;
use crate::results::{Results, median};

/// One of Oarlock's figures, beside what it is compared with.
pub struct Row {
    pub label: String,
    pub ours: Vec<f64>,
    pub theirs: Vec<f64>,
    /// The most that our median may be, over theirs.
    pub target: Option<f64>,
}

pub struct Table {
    pub title: &'static str,
    /// The headings of our column and theirs.
    pub columns: [&'static str; 2],
    pub rows: Vec<Row>,
}

/// A table of figures that are not compared in pairs.
pub struct Listing {
    pub columns: &'static [&'static str],
    /// A label, and the samples for each further column.
    pub rows: Vec<(String, Vec<Vec<f64>>)>,
}

const SMALL: &str = "rollup-small";
const SATURATED: &str = "rollup-saturated";
const LARGE: &str = "rollup-large";
const RANDOM: &str = "rollup-random";
const FANOUT: &str = "fanout-large";
const FAR: &str = "fanout-far";
const OPERATOR: &str = "operator-large";
const CPU: &str = "CPU ms";
const P50: &str = "p50 ms";
const COLD_START: &str = "cold start s";
const MEMORY: &str = "steady MiB";
const ANONYMOUS: &str = "anonymous MiB";
const PEAK: &str = "peak MiB";
const BESIDE_GO: [&str; 2] = ["Oarlock", "Go"];

impl Row {
    /// Our median over theirs. There is none without samples, or if theirs is not positive.
    pub fn ratio(&self) -> Option<f64> {
        Some(median(&self.ours)? / median(&self.theirs).filter(|&theirs| theirs > 0.0)?)
    }

    fn at_most(self, target: f64) -> Self {
        Self { target: Some(target), ..self }
    }
}

impl Results {
    /// One figure of two contestants.
    fn pair(&self, label: &str, workload: &str, figure: &str, contestants: [Contestant; 2]) -> Row {
        let [ours, theirs] = contestants.map(|contestant| self.samples(workload, figure, contestant));
        Row { label: label.into(), ours, theirs, target: None }
    }

    fn beside_go(&self, label: &str, workload: &str, figure: &str) -> Row {
        self.pair(label, workload, figure, [Oarlock, Go])
    }

    /// A figure of the roll-up, beside the better of its two Go peers.
    fn beside_trimmed(&self, label: &str, workload: &str, figure: &str) -> Row {
        self.pair(label, workload, figure, [Oarlock, TrimmedGo])
    }

    /// Two of Oarlock's own figures, each given by its workload and its name.
    fn own(&self, label: &str, figures: [(&str, &str); 2]) -> Row {
        let [ours, theirs] = figures.map(|(workload, figure)| self.samples(workload, figure, Oarlock));
        Row { label: label.into(), ours, theirs, target: None }
    }

    /// How much a figure of memory grows for each member beyond the small fleet, round by round, in KiB.
    fn for_each_member(&self, label: &str, figure: &str) -> Row {
        let [ours, theirs] = [Oarlock, Go].map(|contestant| {
            let growth = |figure| {
                let [small, large] = ["fanout-small", FANOUT].map(|size| self.samples(size, figure, contestant));
                large.into_iter().zip(small).map(|(large, small)| large - small)
            };
            growth(figure).zip(growth("members")).map(|(mebibytes, members)| mebibytes * 1024.0 / members).collect()
        });
        Row { label: label.into(), ours, theirs, target: None }
    }

    /// The rows that have a target.
    pub fn targets(&self) -> Vec<Row> {
        vec![
            self.beside_trimmed("Roll-up, CPU for each change at 50 a second, ms", SMALL, CPU).at_most(0.6),
            self.beside_trimmed("Roll-up, CPU for each change, saturated on a mock, ms", SATURATED, CPU).at_most(0.6),
            self.beside_go("Fan-out to 200, CPU for each copy, ms", FANOUT, CPU).at_most(0.7),
            self.beside_trimmed("Roll-up, change to write, p50, ms", SMALL, P50).at_most(1.0),
            self.beside_go("Fan-out to 200, change to write, p50, ms", FANOUT, P50).at_most(0.9),
            self.pair("Copier at 50 ms, against 200 workers, p50, ms", FAR, P50, [Oarlock, WideGo]).at_most(0.9),
            self.pair("Roll-up as a Go plugin, CPU for each change, ms", SMALL, CPU, [GoPlugin, TrimmedGo])
                .at_most(1.5),
            self.beside_trimmed("Memory at 100,000 objects, MiB", LARGE, MEMORY).at_most(0.25),
            self.for_each_member("Memory for each further member, KiB", MEMORY).at_most(0.2),
            self.beside_go("Imported operator, memory on 200 members, MiB", OPERATOR, MEMORY).at_most(0.5),
            self.own(
                "Others' p50 beside a spinning tenant, against Oarlock without, ms",
                [(SMALL, "disturbed p50 ms"), (SMALL, "calm p50 ms")],
            )
            .at_most(1.1),
        ]
    }

    fn speed(&self) -> Vec<Row> {
        vec![
            self.beside_trimmed("Roll-up, saturated on a mock, changes a second", SATURATED, "changes a second"),
            self.beside_go("Roll-up at 50 a second, against whole structs, CPU ms", SMALL, CPU),
            self.beside_go("Roll-up, saturated on a mock, against whole structs, CPU ms", SATURATED, CPU),
            self.beside_trimmed("Roll-up at 50 a second, context switches for each change", SMALL, "context switches"),
            self.beside_trimmed("Roll-up, API writes", SMALL, "writes"),
            self.beside_trimmed("Roll-up of 100,000 objects, cold start, s", LARGE, COLD_START),
            self.pair("Roll-up as a Go plugin, p50, ms", SMALL, P50, [GoPlugin, TrimmedGo]),
            self.pair("Roll-up as a Python plugin, CPU ms", SMALL, CPU, [PythonPlugin, TrimmedGo]),
            self.pair("The same, p50, ms", SMALL, P50, [PythonPlugin, TrimmedGo]),
            self.beside_trimmed("A list of 20 for one key, CPU ms", "list-20", CPU),
            self.beside_trimmed("A list of 200, CPU ms", "list-200", CPU),
            self.beside_trimmed("A list of 2,000, CPU ms", "list-2000", CPU),
            self.beside_trimmed("The same, p50, ms", "list-2000", P50),
            self.beside_go("Fan-out to 200, drift to repair, p50, ms", FANOUT, "repair p50 ms"),
            self.beside_go("Fan-out to 200, cold start, s", FANOUT, COLD_START),
            self.beside_go("Fan-out to 200, API writes", FANOUT, "writes"),
            self.pair("Copier at 50 ms, against 200 workers, CPU ms for each copy", FAR, CPU, [Oarlock, WideGo]),
            self.pair("The same, edit to the last copy, ms", FAR, "last member ms", [Oarlock, WideGo]),
            self.pair("The same, API writes", FAR, "writes", [Oarlock, WideGo]),
            self.beside_go("Copier at 50 ms, against 24 workers, p50, ms", FAR, P50),
            self.beside_go("The same, edit to the last copy, ms", FAR, "last member ms"),
            self.beside_go("50 plugins, against 50 programs, cold start, s", "many", COLD_START),
        ]
    }

    fn memory(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        let mut add = |label: &str, workload: &str, ours: Contestant, theirs: Contestant| {
            rows.push(self.pair(label, workload, MEMORY, [ours, theirs]));
            rows.push(self.pair("The same, anonymous", workload, ANONYMOUS, [ours, theirs]));
        };
        add("100,000 objects, against whole structs", LARGE, Oarlock, Go);
        add("100,000 objects, against the trimmed cache", LARGE, Oarlock, TrimmedGo);
        add("100,000 that compress badly, against whole structs", RANDOM, Oarlock, Go);
        add("100,000 that compress badly, against the trimmed cache", RANDOM, Oarlock, TrimmedGo);
        add("Fan-out to 200 members", FANOUT, Oarlock, Go);
        add("50 plugins, against 50 programs", "many", Oarlock, Go);
        add("50 plugins, against 50 processes of one binary", "many", Oarlock, OneGoBinary);
        add("50 plugins, against one process", "many", Oarlock, OneGoProcess);
        rows.push(self.beside_trimmed("100,000 objects, peak, against the trimmed cache", LARGE, PEAK));
        rows.push(self.beside_go("Fan-out to 200 members, peak", FANOUT, PEAK));
        rows.push(self.beside_go("Imported operator on 200 members, peak", OPERATOR, PEAK));
        rows.push(self.beside_go("The same, anonymous", OPERATOR, "anonymous peak MiB"));
        rows
    }

    /// Each way to run the example operator, on each size of fleet.
    pub fn operator(&self) -> Listing {
        let figures = [MEMORY, ANONYMOUS, CPU, "writes", P50, COLD_START];
        let ways = [(Oarlock, "imported"), (Go, "multicluster-runtime"), (GoForEachCluster, "a process for each")];
        let mut rows = Vec::new();
        for (workload, members) in [("operator-small", 1), (OPERATOR, 200)] {
            for (contestant, way) in ways {
                let samples = figures.map(|figure| self.samples(workload, figure, contestant));
                rows.push((format!("On {members}, {way}"), samples.into()));
            }
        }
        let columns = &[
            "The example operator",
            "MiB",
            "Anonymous",
            "CPU for a change, ms",
            "Its writes",
            "p50, ms",
            "Cold start, s",
        ];
        Listing { columns, rows }
    }

    fn own_costs(&self) -> Vec<Row> {
        vec![
            self.pair("Roll-up at 50 a second, against kube-rs, CPU ms", SMALL, CPU, [Oarlock, KubeRs]),
            self.pair("Roll-up, saturated, against kube-rs, CPU ms", SATURATED, CPU, [Oarlock, KubeRs]),
            self.pair("Fan-out to 200, against kube-rs, CPU ms", FANOUT, CPU, [Oarlock, KubeRs]),
            self.pair("Roll-up, against no history, CPU ms", SMALL, CPU, [Oarlock, NoHistory]),
            self.own("100,000 objects, against their JSON, MiB", [(LARGE, MEMORY), (LARGE, "JSON MiB")]),
            self.own("Peak in a relist, against steady, MiB", [(LARGE, "relist peak MiB"), (LARGE, MEMORY)]),
            self.own(
                "Others' p50 with 20 of 200 members hanging, against without, ms",
                [(FANOUT, "disturbed p50 ms"), (FANOUT, "calm p50 ms")],
            ),
            self.own(
                "Dropped plugin to first write, against compiling it, s",
                [("many", "first write s"), ("many", "compile s")],
            ),
            self.own("Empty Go reconcile with `k8s.io/api`, against without, CPU ms", [("typed", CPU), ("plain", CPU)])
                .at_most(1.2),
            self.own(
                "Imported operator at rest, against an empty Go reconcile, CPU ms",
                [("site-operator", CPU), ("plain", CPU)],
            )
            .at_most(10.0),
        ]
    }

    /// The tables that compare two figures. A row that lacks samples is left out.
    pub fn tables(&self) -> Vec<Table> {
        let table = |title, columns, mut rows: Vec<Row>| {
            rows.retain(|row| !row.ours.is_empty() && !row.theirs.is_empty());
            Table { title, columns, rows }
        };
        vec![
            table("Targets", BESIDE_GO, self.targets()),
            table("CPU and time", BESIDE_GO, self.speed()),
            table("Memory, in MiB", BESIDE_GO, self.memory()),
            table("What the host costs", ["Oarlock", "Against"], self.own_costs()),
        ]
    }

    /// What each plugin in Go takes to load.
    pub fn load_costs(&self) -> Listing {
        let figures = ["file MB", "first start s", "first start MiB", MEMORY];
        let of = |(plugin, label): (&str, &str)| {
            (label.into(), figures.map(|figure| self.samples(plugin, figure, Oarlock)).into())
        };
        Listing {
            columns: &["Plugin", "File, MB", "First start, s", "Its peak, with the compiler, MiB", "Steady, MiB"],
            rows: go_plugins::PLUGINS.map(of).into(),
        }
    }
}
