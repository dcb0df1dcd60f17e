//! Tests of the work queue, on a paused clock.

use std::collections::HashSet;

use futures::FutureExt;
use oarlock_common::{ClusterName, Owner};

use super::*;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Job(Flow, u32);

impl Work for Job {
    fn flow(&self) -> &Flow {
        &self.0
    }
}

fn in_flow(tenant: &str, plugin: &str, cluster: &str, id: u32) -> Job {
    Job(
        Flow {
            owner: Owner::Tenant(tenant.into()),
            plugin: plugin.into(),
            cluster: ClusterName::Member(cluster.into()),
        },
        id,
    )
}

fn job(id: u32) -> Job {
    in_flow("", "p", "c", id)
}

fn unbounded() -> Queue<Job> {
    Queue::new(|_| usize::MAX)
}

/// Starts the next key, if one can run right now.
fn take(queue: &Queue<Job>) -> Option<Job> {
    queue.next().now_or_never().map(|(key, _)| key)
}

fn take_all(queue: &Queue<Job>) -> Vec<Job> {
    std::iter::from_fn(|| take(queue)).collect()
}

/// Wakes a key and starts it.
fn running(queue: &Queue<Job>) -> Job {
    queue.wake(&job(1), Priority::Edit);
    take(queue).unwrap()
}

async fn time_to_next(queue: &Queue<Job>) -> Duration {
    let start = Instant::now();
    queue.next().await;
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn wake_ups_during_a_run_give_one_more_run_after_it() {
    let queue = unbounded();
    let key = running(&queue);
    queue.wake(&key, Priority::Backlog);
    queue.wake(&key, Priority::Edit);
    assert_eq!(take(&queue), None);
    queue.finish(&key, Requeue::Never);
    assert_eq!(take_all(&queue), [job(1)]);
    queue.finish(&key, Requeue::Never);
    assert!(queue.state.lock().entries.is_empty());
}

#[tokio::test(start_paused = true)]
async fn backoff_doubles_up_to_a_ceiling_and_a_wake_up_ends_it() {
    let queue = unbounded();
    let key = running(&queue);
    for failures in 0..40 {
        queue.finish(&key, Requeue::WithBackoff);
        let full = (0.1 * 2f64.powi(failures)).min(300.0);
        let waited = time_to_next(&queue).await.as_secs_f64();
        assert!((full * 0.8..full + 0.002).contains(&waited), "{waited} after {failures}");
    }
    queue.finish(&key, Requeue::WithBackoff);
    queue.wake(&key, Priority::Edit);
    assert_eq!(time_to_next(&queue).await, Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn success_forgives_failures_and_waiting_does_not() {
    for (between, is_forgiven) in [(Requeue::Never, true), (Requeue::WhenWoken, false)] {
        let queue = unbounded();
        for requeue in [Requeue::WithBackoff, Requeue::WithBackoff, between, Requeue::WithBackoff] {
            queue.finish(&running(&queue), requeue);
        }
        assert_eq!(time_to_next(&queue).await <= Duration::from_millis(101), is_forgiven);
    }
}

#[tokio::test(start_paused = true)]
async fn a_delay_is_kept_however_long() {
    let queue = unbounded();
    let key = running(&queue);
    queue.finish(&key, Requeue::After(Duration::from_secs(86_400)));
    assert_eq!(time_to_next(&queue).await, Duration::from_secs(86_400));
    queue.finish(&key, Requeue::After(Duration::MAX));
    assert_eq!(take(&queue), None);
}

#[tokio::test(start_paused = true)]
async fn a_held_key_waits_even_when_woken() {
    let queue = unbounded();
    let key = running(&queue);
    queue.finish(&key, Next { hold: Duration::from_secs(3), ..Requeue::Never.into() });
    queue.wake(&key, Priority::Edit);
    assert_eq!(time_to_next(&queue).await, Duration::from_secs(3));

    queue.finish(&key, Next { hold: Duration::from_secs(3), ..Requeue::Never.into() });
    tokio::time::advance(Duration::from_secs(4)).await;
    assert_eq!(take(&queue), None, "the end of a hold is no reason to run");
}

#[tokio::test(start_paused = true)]
async fn edits_go_first_and_the_backlog_still_drains() {
    let queue = unbounded();
    for id in 0..10 {
        queue.wake(&job(id), Priority::Backlog);
    }
    for id in [9, 20, 21, 22] {
        queue.wake(&job(id), Priority::Edit);
    }
    let order: Vec<u32> = take_all(&queue).iter().map(|job| job.1).collect();
    assert_eq!(order, [9, 20, 21, 0, 22, 1, 2, 3, 4, 5, 6, 7, 8]);
}

#[tokio::test(start_paused = true)]
async fn workers_are_shared_between_tenants_then_plugins_then_clusters() {
    let queue = unbounded();
    for (tenant, plugin, cluster) in [("a", "a1", "x"), ("a", "a1", "y"), ("a", "a2", "x"), ("b", "b1", "x")] {
        for id in 0..100 {
            queue.wake(&in_flow(tenant, plugin, cluster, id), Priority::Edit);
        }
    }
    let first = &take_all(&queue)[..80];
    let share = |plugin: &str, cluster: &str| {
        first.iter().filter(|Job(flow, _)| &*flow.plugin == plugin && flow.cluster.label() == cluster).count()
    };
    assert_eq!([share("a1", "x"), share("a1", "y"), share("a2", "x"), share("b1", "x")], [10, 10, 20, 40]);
}

#[tokio::test(start_paused = true)]
async fn a_full_cluster_does_not_block_another() {
    let queue =
        Queue::new(|group| if matches!(group, ConcurrencyGroup::OwnerOnCluster { .. }) { 2 } else { usize::MAX });
    for id in 0..5 {
        queue.wake(&in_flow("", "p", "slow", id), Priority::Edit);
    }
    let started = take_all(&queue);
    assert_eq!(started.len(), 2);
    queue.wake(&job(9), Priority::Edit);
    assert_eq!(take_all(&queue), [job(9)]);
    queue.finish(&started[0], Requeue::Never);
    assert_eq!(take_all(&queue), [in_flow("", "p", "slow", 2)]);
}

#[tokio::test(start_paused = true)]
async fn no_wake_up_is_lost_and_no_key_runs_twice_at_once() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let queue = unbounded();
        let mut active = Vec::new();
        let mut owed = HashSet::new();
        for _ in 0..300 {
            let key = job(random.u32(..5));
            let pause = Duration::from_millis(random.u64(..3) * 50);
            match random.u8(..10) {
                0..=2 => {
                    queue.wake(&key, if random.bool() { Priority::Edit } else { Priority::Backlog });
                    owed.insert(key);
                }
                3..=5 => {
                    let Some(key) = take(&queue) else { continue };
                    assert!(!active.contains(&key), "seed {seed}");
                    owed.remove(&key);
                    active.push(key);
                }
                6 | 7 if !active.is_empty() => {
                    let outcomes = [Requeue::Never, Requeue::WithBackoff, Requeue::WhenWoken, Requeue::After(pause)];
                    let next = Next {
                        requeue: random.choice(outcomes).unwrap(),
                        hold: pause * random.u32(..2),
                        has_crashed: random.bool(),
                    };
                    queue.finish(&active.swap_remove(random.usize(..active.len())), next);
                }
                8 => {
                    queue.forget(|candidate| *candidate == key);
                    owed.remove(&key);
                }
                _ => tokio::time::advance(pause).await,
            }
        }
        for key in &active {
            queue.finish(key, Requeue::Never);
        }
        tokio::time::advance(BACKOFF.max).await;
        assert!(owed.is_subset(&take_all(&queue).into_iter().collect()), "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn retries_of_crashes_run_one_at_a_time_unless_their_key_is_woken() {
    let queue = Queue::new(|group| if matches!(group, ConcurrencyGroup::CrashRetries(_)) { 1 } else { usize::MAX });
    (0..4).for_each(|id| queue.wake(&job(id), Priority::Backlog));
    for key in take_all(&queue) {
        queue.finish(&key, Next { has_crashed: true, ..Requeue::WithBackoff.into() });
    }
    tokio::time::advance(Duration::from_secs(1)).await;
    let [retried] = &take_all(&queue)[..] else { panic!("not one retry") };

    let mended = job((retried.1 + 1) % 4);
    queue.wake(&job(9), Priority::Backlog);
    queue.wake(&mended, Priority::Backlog);
    assert_eq!(take_all(&queue), [job(9), mended]);
    queue.finish(retried, Requeue::Never);
    assert_eq!(take_all(&queue).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_comes_between_real_runs_and_leaves_their_timers_and_wake_ups() {
    let (queue, key, minute) = (unbounded(), job(1), Duration::from_secs(60));
    let turn = || queue.next().now_or_never().map(|(_, turn)| turn);
    running(&queue);
    queue.wake_for_dry_run(&key);
    queue.finish(&key, Requeue::After(minute));
    assert_eq!(turn(), None);

    queue.wake_for_dry_run(&key);
    assert_eq!(turn(), Some(RunKind::DryRun));
    queue.finish(&key, Requeue::Never);
    assert_eq!(queue.status(&key).due_in, Some(minute));

    queue.wake_for_dry_run(&key);
    assert_eq!(turn(), Some(RunKind::DryRun));
    tokio::time::sleep(2 * minute).await;
    assert_eq!(turn(), None);
    queue.finish(&key, Requeue::Never);
    assert_eq!(turn(), Some(RunKind::Real));
    queue.finish(&key, Requeue::Never);

    queue.wake_for_dry_run(&key);
    queue.wake(&key, Priority::Backlog);
    assert_eq!([turn(), turn()], [Some(RunKind::Real), None]);
}
