// Give the plots the largest frames that fit the stage and have the images' aspect ratio.
let observer

export default ({row, borders}) => {
  const stage = document.getElementById("stage")
  const fitPlots = () => {
    const [aspect = 1] = row.tags
    const plotCount = row.children.length
    const widths = row.children.map((_, index) => Math.min(
      (stage.clientWidth - 4) / (index + 1) - borders.left - borders.right,
      (stage.clientHeight / Math.ceil(plotCount / (index + 1)) - borders.top - borders.bottom) / aspect,
    ))
    const width = Math.floor(Math.max(100, ...widths))
    for (const plot of row.children) {
      plot.setv({frame_width: width, frame_height: Math.round(width * aspect)})
    }
  }
  observer ??= new ResizeObserver(fitPlots)
  observer.observe(stage)
  fitPlots()
}
