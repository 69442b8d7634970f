// Request the next frame once the last one has arrived, so that a slow link builds no queue.
const MIN_INTERVAL_MS = 50
let timeout, lastRequestMs = 0

export default ({play, slider}) => {
  clearTimeout(timeout)
  timeout = setTimeout(() => {
    if (play.active && play.tags[0] === slider.value) {
      lastRequestMs = performance.now()
      slider.value = (slider.value + 1) % (slider.end + 1)
    }
  }, lastRequestMs + MIN_INTERVAL_MS - performance.now())
}
