// A field of values over a floor, as an image and as numbers.

const RAMP = [
  [255, 247, 214],
  [127, 205, 187],
  [44, 90, 160],
];
const OPACITY = 190;

export class Heat {
  /** `values` are columns of squares from the corner (x, y). With `emphasis` under 1, small values stand out. */
  constructor({ x, y, cell_m, values, low, high }, format, emphasis = 1) {
    Object.assign(this, { x, y, cell_m, values, low, high, format });
    this.image = new OffscreenCanvas(values.length, values[0].length);
    const { width, height } = this.image;
    this.bounds = [x, y, x + width * cell_m, y + height * cell_m];
    const pixels = new ImageData(width, height);
    values.forEach((column, i) =>
      column.forEach((value, j) => {
        if (value === null) return;
        const share = Math.max((value - low) / (high - low || 1), 0) ** emphasis;
        pixels.data.set(colourAt(share), 4 * ((height - 1 - j) * width + i));
      }),
    );
    this.image.getContext("2d").putImageData(pixels, 0, 0);
  }

  textAt(x, y) {
    const value = this.values[Math.floor((x - this.x) / this.cell_m)]?.[Math.floor((y - this.y) / this.cell_m)] ?? null;
    return value === null ? "no value" : this.format(value);
  }
}

function colourAt(share) {
  const along = (RAMP.length - 1) * Math.min(share, 0.9999);
  const step = Math.floor(along);
  return [...RAMP[step].map((from, k) => from + (RAMP[step + 1][k] - from) * (along - step)), OPACITY];
}
