/* Stands in for the real header, to build the reader with plain loads and stores: right for one thread only.
 */
#pragma once

#define _Atomic(type) __typeof__(type)
#define atomic_load(place) (*(place))
#define atomic_load_explicit(place, order) (*(place))
#define atomic_store_explicit(place, value, order) (*(place) = (value))
#define atomic_fetch_add(place, amount) ((*(place) += (amount)) - (amount))
#define atomic_exchange(place, value)                                                                        \
    ({                                                                                                       \
        __auto_type before = *(place);                                                                       \
        *(place) = (value);                                                                                  \
        before;                                                                                              \
    })
#define atomic_compare_exchange_strong(place, expected, value)                                               \
    (*(place) == *(expected) ? (*(place) = (value), 1) : (*(expected) = *(place), 0))
