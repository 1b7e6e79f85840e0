/* Comes before every source of an image. -fvisibility=hidden covers only definitions, so a compiler may
 * reach a declared symbol through the GOT, and that would need a relocation. */
#pragma GCC visibility push(hidden)
