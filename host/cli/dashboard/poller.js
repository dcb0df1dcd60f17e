// @ts-check
// Repeats a request for as long as the tab is visible.

const INTERVAL_MS = 2000;

/**
 * Returns a function that schedules the next poll, which then repeats.
 *
 * It aborts the poll under way, so that two never overlap and none lands on another page.
 * @param {(signal: AbortSignal) => Promise<void>} poll
 */
export function poller(poll) {
  let running = new AbortController();
  let timer = 0;

  /** @param {number} ms */
  function pollIn(ms) {
    running.abort();
    clearTimeout(timer);
    if (!document.hidden) timer = setTimeout(run, ms);
  }

  async function run() {
    running = new AbortController();
    const { signal } = running;
    try {
      await poll(signal);
    } finally {
      if (!signal.aborted) pollIn(INTERVAL_MS);
    }
  }

  document.addEventListener("visibilitychange", () => pollIn(0));
  return pollIn;
}
