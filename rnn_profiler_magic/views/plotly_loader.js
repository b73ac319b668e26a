// Unpacks the copy of plotly.js that the kernel sent, and offers it to the live panels.
async function load(bytes) {
  const unzipped = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const source = await new Response(unzipped).text();
  const module = { exports: {} };
  const pagesOwn = globalThis.Plotly;
  new Function("module", "exports", "define", source)(module, module.exports, undefined);
  const plotly = module.exports.react ? module.exports : globalThis.Plotly;
  globalThis.Plotly = pagesOwn; // the bundle sets it, and the notebook may use another version
  return plotly;
}

export default {
  initialize({ model }) {
    globalThis.rnnprofilePlotly ??= load(model.get("source"));
  },
};
