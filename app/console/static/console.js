// Conveniences only: every page works without this file.

async function pollJob(progress) {
  const response = await fetch(`/v1/jobs/${progress.dataset.job}?wait=0.5`).catch(() => null);
  if (!response || response.status >= 500) return setTimeout(pollJob, 2000, progress); // the service may be restarting
  const job = await response.json();
  if (!response.ok || job.finished_at) return location.reload();
  progress.value = job.progress;
  document.getElementById("stage").textContent = job.stage;
  setTimeout(pollJob, 100, progress);
}

document.querySelectorAll("progress[data-job]").forEach(pollJob);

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
