// Conveniences only: every page works without this file.

async function follow(progress) {
  const job = await fetch(`/v1/jobs/${progress.dataset.job}?wait=0.5`).catch(() => null);
  if (!job || job.status >= 500) return setTimeout(follow, 2000, progress); // the service may be restarting
  const state = await job.json();
  if (!job.ok || state.finished_at) return location.reload();
  progress.value = state.progress;
  document.getElementById("stage").textContent = state.stage;
  setTimeout(follow, 100, progress);
}

document.querySelectorAll("progress[data-job]").forEach(follow);

document.getElementById("file")?.addEventListener("change", ({ target }) => {
  const name = target.form.elements.name;
  name.value ||= (target.files[0]?.name ?? "").split(".")[0].replace(/[^\w-]+/g, "-").replace(/^[_-]+/, "").slice(0, 64);
});

// A second click during a long upload would store the file twice.
for (const button of document.querySelectorAll("button[data-busy]")) {
  const label = button.textContent;
  button.form.addEventListener("submit", () => Object.assign(button, { disabled: true, textContent: button.dataset.busy }));
  addEventListener("pageshow", () => Object.assign(button, { disabled: false, textContent: label }));
}
