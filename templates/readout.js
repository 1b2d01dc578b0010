// Shows the figures of the column nearest to the pointer.
for (const figure of document.querySelectorAll("[data-readout]")) {
  const columns = JSON.parse(figure.dataset.readout);
  const output = figure.querySelector("output");
  const width = figure.querySelector("svg").viewBox.baseVal.width;
  if (columns.length === 0) continue;
  figure.onpointerleave = () => (output.hidden = true);
  figure.onpointermove = (event) => {
    const box = figure.getBoundingClientRect();
    const x = ((event.clientX - box.left) / box.width) * width;
    const [at, text] = columns.reduce((a, b) => (Math.abs(b[0] - x) < Math.abs(a[0] - x) ? b : a));
    const label = document.createElement("span");
    label.textContent = text;
    label.style.top = `${Math.max(0, Math.min(event.clientY - box.top + 16, box.height - 140))}px`;
    output.replaceChildren(label);
    output.style.left = `${(at / width) * 100}%`;
    output.hidden = Math.abs(at - x) > 60;
  };
}
