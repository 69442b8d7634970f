// Show the pointer's position, each image's level there, and the overlay's value.
export default ({row, readout}, {x, y, event_name}) => {
  const formatValue = (renderer, name) => {
    if (!renderer.visible || renderer.tags.length === 0) return []
    const {image: [image], x: [left], y: [top], dw: [width], dh: [height]} = renderer.data_source.data
    const [rowCount, columnCount] = image.shape
    const column = Math.floor((x - left) / width * columnCount)
    const value = image[Math.floor((y - top) / height * rowCount) * columnCount + column]
    if (column < 0 || column >= columnCount || !Number.isFinite(value)) return []
    const [label, low, high] = renderer.tags
    const [, quantity, unit = ""] = label.match(/^(.*?)(?: \((.*)\))?$/)
    return [`${name ?? quantity} ${value.toFixed(high - low < 10 ? 2 : 1)} ${unit}`]
  }
  const fields = new Set([
    `x ${x.toFixed(2)}, z ${y.toFixed(2)} mm`,
    ...row.children.flatMap((plot) => formatValue(plot.renderers[0], plot.name)),
    ...row.children.flatMap((plot) => formatValue(plot.renderers[1])),
  ])
  readout.text = event_name === "mousemove" ? [...fields].join("   ·   ") : ""
}
