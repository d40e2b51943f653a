// Loads a bundle as a cold Lambda would, and prints how long that took. Given an event, it then invokes the handler.
const [bundle, event] = process.argv.slice(2);
const began = performance.now();
const { reconcile } = await import(bundle);
console.log(`loaded in ${performance.now() - began} ms`);
const reply = event && (await reconcile(JSON.parse(event), { getRemainingTimeInMillis: () => 120_000 }));
process.exit(reply?.batchItemFailures.length ? 1 : 0);
