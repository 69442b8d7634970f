attrs:
  Plot:
    background_fill_color: null
    border_fill_color: null
    outline_line_color: "#3a4150"
    toolbar_location: null
  Title: {text_color: "#dfe3ea", text_font_size: 12px, align: center}
  Grid: {grid_line_color: "#2a303b"}
  Axis:
    axis_line_color: null
    axis_label_standoff: 2
    axis_label_text_color: "#98a2b3"
    axis_label_text_font_size: 11px
    axis_label_text_font_style: normal
    major_label_text_color: "#98a2b3"
    major_tick_in: 0
    major_tick_line_color: "#667085"
    minor_tick_line_color: null
  Markup: {disable_math: true}  # users' names are text
  Widget:
    stylesheets:
      - |
        :host {
          --color: #dfe3ea; --background-color: #14171c; --border-color: #3a4150; --padding-horizontal: 9px;
          --surface-background-color: #2a303b; --disabled-background-color: #1d2129; --hover-color: #39414f;
          --default: #2a303b; --default-hover: #39414f; --default-active: #2f6db0; --default-disabled: #1d2129;
          --default-border: #3a4150; --default-hover-border: #566074; --default-active-border: #4d8fd6;
          --default-disabled-border: #3a4150;
        }
        pre { margin: 0; font: inherit; font-variant-numeric: tabular-nums; }
        .noUi-target { background: #39414f; border: 0; box-shadow: none; }
        .noUi-handle { background: #c5ccd8; border: 0; box-shadow: none; }
        [disabled].noUi-target { opacity: 0.4; }
        select.bk-input:not([multiple]) { appearance: auto; background-image: none; padding-right: 0; }
        :host(.grid) .bk-btn-group { display: grid; grid-template-columns: repeat(3, auto); gap: 3px; }
        :host(.grid) .bk-btn { margin: 0 !important; border-radius: 4px !important; padding: 4px; overflow: hidden; }
        :host(.command) .bk-input { font: 11px monospace; }
