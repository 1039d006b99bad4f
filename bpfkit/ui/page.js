// Zooms the timeline and labels its axis. The rest of the page needs no script.
for (const timeline of document.querySelectorAll(".timeline")) {
  const view = timeline.querySelector(".scrolls");
  const axis = timeline.querySelector(".axis");
  const slider = timeline.parentElement.querySelector(".zoom input");
  const totalMs = Number(timeline.dataset.ms);

  const draw = () => {
    const middle = (view.scrollLeft + view.clientWidth / 2) / view.scrollWidth;
    view.firstElementChild.style.width = `${100 * 2 ** slider.value}%`;
    view.scrollLeft = middle * view.scrollWidth - view.clientWidth / 2;

    const roughGap = (totalMs * 90) / view.scrollWidth;
    const power = 10 ** Math.floor(Math.log10(roughGap));
    const gap = [1, 2, 5, 10].find((factor) => factor * power >= roughGap) * power;
    axis.replaceChildren();
    for (let ms = 0; ms < totalMs; ms += gap) {
      const tick = axis.appendChild(document.createElement("span"));
      tick.style.left = `${(100 * ms) / totalMs}%`;
      tick.textContent = `${Number(ms.toPrecision(6))} ms`;
    }
  };
  slider.addEventListener("input", draw);
  addEventListener("resize", draw);
  draw();
}
