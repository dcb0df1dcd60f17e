//! The `process_*` series, under the names that Prometheus's own client libraries give them.

use std::{fmt, fs};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

#[derive(Debug)]
pub struct ProcessMetrics;

/// The number on the line that starts with `name`, in a file of `/proc`.
fn number(file: &str, name: &str) -> Option<f64> {
    file.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

fn start_time() -> Option<f64> {
    /// The unit of times in `/proc`, on every architecture that the host runs on.
    const TICKS_PER_SECOND: f64 = 100.0;
    let own = fs::read_to_string("/proc/self/stat").ok()?;
    // It is the 22nd field. The second is the program's name, in brackets, and may hold spaces.
    let ticks: f64 = own.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
    Some(number(&fs::read_to_string("/proc/stat").ok()?, "btime ")? + ticks / TICKS_PER_SECOND)
}

impl Collector for ProcessMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        let seconds = cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9;
        let mut counter =
            encoder.encode_descriptor("process_cpu_seconds", "User and system CPU time.", None, MetricType::Counter)?;
        counter.encode_counter::<Vec<(&str, &str)>, _, u64>(&seconds, None)?;

        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let bytes = |name| number(&status, name).map(|kibibytes| kibibytes * 1024.0);
        let open_files = fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as f64);
        let gauges = [
            ("process_resident_memory_bytes", "Resident memory.", bytes("VmRSS:")),
            ("process_virtual_memory_bytes", "Virtual memory, nearly all of which is only reserved.", bytes("VmSize:")),
            ("process_threads", "Threads.", number(&status, "Threads:")),
            ("process_open_fds", "Open file descriptors.", open_files),
            ("process_max_fds", "The limit on those.", getrlimit(Resource::Nofile).current.map(|limit| limit as f64)),
            ("process_start_time_seconds", "When the process started, in Unix time.", start_time()),
        ];
        for (name, help, value) in gauges {
            let Some(value) = value else { continue };
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
        }
        Ok(())
    }
}
