// Between the site's metres, with y up, and the canvas's pixels.

const MARGIN_PX = 28;
const TOP_PX = 32; // more, for the controls that float there
const SCALES = [0.02, 2000];
const EDGE = 0.15; // of the view, within which a followed point is brought back to the middle

export class View {
  /** It shows all of the bounds, until the user moves it. */
  fit([x0, y0, x1, y1], width, height) {
    this.scale = Math.max(
      Math.min((width - 2 * MARGIN_PX) / (x1 - x0), (height - 2 * MARGIN_PX - TOP_PX) / (y1 - y0)),
      SCALES[0],
    );
    this.left = (width - (x0 + x1) * this.scale) / 2;
    this.bottom = (height + TOP_PX + (y0 + y1) * this.scale) / 2;
    this.isMoved = false;
  }

  toPixels(x, y) {
    return [this.left + x * this.scale, this.bottom - y * this.scale];
  }

  toMetres(px, py) {
    return [(px - this.left) / this.scale, (this.bottom - py) / this.scale];
  }

  /** As the canvas takes a rectangle. */
  box([x0, y0, x1, y1]) {
    return [...this.toPixels(x0, y1), (x1 - x0) * this.scale, (y1 - y0) * this.scale];
  }

  /** The smallest of 1, 2 or 5 times a power of ten metres that is so many pixels long. */
  roundMetres(pixels) {
    const rough = pixels / this.scale;
    const power = 10 ** Math.floor(Math.log10(rough));
    return power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  }

  pan(right, down) {
    this.left += right;
    this.bottom += down;
    this.isMoved = true;
  }

  zoom(factor, px, py) {
    if (!(this.scale * factor >= SCALES[0] && this.scale * factor <= SCALES[1])) return;
    this.scale *= factor;
    this.pan((this.left - px) * (factor - 1), (this.bottom - py) * (factor - 1));
  }

  keepInView({ x, y }, width, height) {
    const [px, py] = this.toPixels(x, y);
    const isNearEdge = Math.abs(px / width - 0.5) > 0.5 - EDGE || Math.abs(py / height - 0.5) > 0.5 - EDGE;
    if (this.isMoved && isNearEdge) this.pan(width / 2 - px, height / 2 - py);
  }
}
