/* Shows what capture.h wrote. The program is trusted; the records are not, and need no alignment.
 *
 * In JSON, a value that cannot be given plainly is an object with one key:
 *     {"@cut": "abc"}, {"@cut": [1, 2]}    the start of a string or an array
 *     {"@address": 4096}                   a pointer that was not followed
 *     {"@unknown": true}                   what text shows as ? or as ...
 */
#ifndef UG_VALUES_SHOW_H
#define UG_VALUES_SHOW_H

#include "record.h"
#include "text.h"

enum ug_style { UG_TEXT, UG_JSON };

/* The arguments that are known at the entry, and a ", " after them if ug_show_rest has any. */
void ug_show_entry(struct ug_text *text, enum ug_style style, const struct ug_program *program,
                   const uint8_t *entry, size_t entry_size);

/* The remaining arguments. `ret` is NULL if the call never returned. */
void ug_show_rest(struct ug_text *text, enum ug_style style, const struct ug_program *program,
                  const uint8_t *entry, size_t entry_size, const uint8_t *ret, size_t ret_size);

/* In text, errno follows a result that failed. */
void ug_show_result(struct ug_text *text, enum ug_style style, const struct ug_program *program,
                    const uint8_t *ret, size_t ret_size);

/* A name such as "ENOENT" if the call failed with a known errno, else NULL. */
const char *ug_captured_errno(const struct ug_program *program, const uint8_t *ret, size_t ret_size);

#endif
