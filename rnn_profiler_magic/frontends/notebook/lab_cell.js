// Repairs a run's cell in JupyterLab and Notebook 7, which save a widget that cannot be reopened,
// and drop a running cell's output after a reload. It reaches the cell through their widget manager.
const WIDGET = "application/vnd.jupyter.widget-view+json";
const FOLLOWED = ["stream", "display_data", "execute_result", "error"];

class LabCell {
  constructor(context, place) {
    Object.assign(this, { context, place });
  }

  partOf(output) {
    const tag = output.metadata?.rnnprofile;
    return tag?.run === this.place.run ? tag.part : undefined;
  }

  parts(cell) {
    const outputs = Array.from({ length: cell.outputs.length }, (_, n) => cell.outputs.get(n));
    return outputs.map((output) => this.partOf(output));
  }

  find() {
    const cells = [...(this.context.model?.cells ?? [])].filter((cell) => cell.type === "code");
    return (
      cells.find((cell) => this.parts(cell).some(Boolean)) ??
      cells.find((cell) => cell.id === this.place.cell_id) ??
      cells.find((cell) => cell.sharedModel.getSource().trim().endsWith(this.place.source.trim()) &&
        cell.sharedModel.getSource().trimStart().startsWith("%%rnnprofile"))
    );
  }

  // The cell may have been written after the last save.
  findOrAdd() {
    const { model, path } = this.context;
    if (!this.find() && path.split("/").pop() === this.place.notebook) {
      const source = `%%rnnprofile ${this.place.options}`.trim() + "\n" + this.place.source.trimEnd();
      model.sharedModel.addCell({ cell_type: "code", source, metadata: { trusted: true } });
    }
    return this.find();
  }

  // What is left is a line of HTML, in which the panel then shows itself.
  forgetWidget() {
    const cell = this.find();
    const position = cell ? this.parts(cell).indexOf("panel") : -1;
    const output = position >= 0 && cell.outputs.get(position).toJSON();
    if (!output || !(WIDGET in output.data)) return;
    const { [WIDGET]: _, ...data } = output.data;
    cell.outputs.set(position, { ...output, data });
  }

  // This run's own outputs come first. The others stay, unless they are an earlier run's.
  put(cell, outputs) {
    const isThisRuns = this.parts(cell).some(Boolean);
    const others = isThisRuns ? cell.outputs.toJSON().filter((each) => !this.partOf(each)) : [];
    cell.outputs.clear();
    for (const output of [...outputs, ...others]) cell.outputs.add(output);
    cell.executionCount = this.place.count;
  }

  // For a page that did not start the run: show the panel, and the output that is still to come.
  adopt(kernel, placeholder) {
    const cell = this.findOrAdd();
    if (!cell) return;
    this.put(cell, [placeholder]);
    const follow = (_, { header: { msg_type }, parent_header, content }) => {
      if (parent_header.msg_id !== this.place.request) return;
      if (content.execution_state === "idle" || cell.isDisposed) kernel.iopubMessage.disconnect(follow);
      else if (msg_type === "clear_output") cell.outputs.fromJSON([placeholder]);
      else if (FOLLOWED.includes(msg_type) && !this.partOf(content)) {
        const { transient, ...output } = content;
        cell.outputs.add({ ...output, output_type: msg_type });
      }
    };
    kernel.iopubMessage.connect(follow);
  }

  // Once a page has had the report, only a panel that was saved in mid-run brings it back.
  deliver(report, isSeen) {
    const cell = isSeen ? this.find() : this.findOrAdd();
    const parts = cell ? this.parts(cell) : ["report"];
    if (parts.includes("panel") || !(isSeen || parts.includes("report"))) this.put(cell, report);
  }
}
