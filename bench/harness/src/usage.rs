//! Reads the CPU time and memory of processes and their children from `/proc`.

use std::fs;

use anyhow::{Context, Result, ensure};

/// The unit of the times in `/proc/PID/stat`, on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

/// These processes and all that they started.
pub fn with_children(roots: &[u32]) -> Vec<u32> {
    let mut all = roots.to_vec();
    let mut next = 0;
    while let Some(&id) = all.get(next) {
        let lists = of_each_thread(id, "children");
        all.extend(lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|child| child.parse::<u32>().ok()));
        next += 1;
    }
    all
}

/// A process's user and system time, with that of its children which have ended.
pub fn cpu_seconds(id: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat"))?;
    let after_name = stat.rsplit_once(") ").context("no name in stat")?.1;
    let children_ticks = after_name.split(' ').skip(13).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    // Its own time comes from its clock, because a short turn takes only a few ticks.
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: each call only writes to the variable that it is given.
    let is_read = unsafe {
        libc::clock_getcpuclockid(id.try_into()?, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(is_read, "the process {id} has ended");
    Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9 + children_ticks / TICKS_PER_SECOND)
}

/// How often the process's present threads have given up a core, by their own will or not.
pub fn context_switches(id: u32) -> f64 {
    let count = |line: &str| line.split_once("ctxt_switches:")?.1.trim().parse::<f64>().ok();
    of_each_thread(id, "status").iter().flat_map(|status| status.lines()).filter_map(count).sum()
}

/// Reads one file of each of a process's threads.
fn of_each_thread(id: u32, file: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    threads.filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok()).collect()
}

/// Resident memory, with each page that processes share divided between them.
pub fn proportional_mebibytes(id: u32) -> f64 {
    mebibytes(id, "smaps_rollup", "Pss:")
}

pub fn anonymous_mebibytes(id: u32) -> f64 {
    mebibytes(id, "smaps_rollup", "Pss_Anon:")
}

pub fn resident_mebibytes(id: u32) -> f64 {
    mebibytes(id, "status", "VmRSS:")
}

/// Anonymous memory from the kernel's counter, which is cheap enough to read often, unlike [`anonymous_mebibytes`].
pub fn resident_anonymous_mebibytes(id: u32) -> f64 {
    mebibytes(id, "status", "RssAnon:")
}

pub fn peak_mebibytes(id: u32) -> f64 {
    mebibytes(id, "status", "VmHWM:")
}

/// Resets the kernel's record of a process's peak resident memory.
pub fn forget_peak(id: u32) -> Result<()> {
    Ok(fs::write(format!("/proc/{id}/clear_refs"), "5")?)
}

/// Reads one size from a file in `/proc/PID`. It is zero for a child that has just ended.
fn mebibytes(id: u32, file: &str, label: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{id}/{file}")).unwrap_or_default();
    let kilobytes =
        text.lines().find_map(|line| line.strip_prefix(label)?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
    kilobytes.unwrap_or_default() / 1024.0
}
