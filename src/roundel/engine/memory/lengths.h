/* Make a copy of a loop for each common length of the runs that it moves. */
#ifndef RD_LENGTHS_H
#define RD_LENGTHS_H

#define INLINED static inline __attribute__((always_inline))

/* A constant length is an instruction or two, where a call would take longer than the copy. */
#define BY_LENGTH(bytes, action)                                                                   \
    switch (bytes) {                                                                               \
    case 1:                                                                                        \
        action(1);                                                                                 \
        break;                                                                                     \
    case 2:                                                                                        \
        action(2);                                                                                 \
        break;                                                                                     \
    case 4:                                                                                        \
        action(4);                                                                                 \
        break;                                                                                     \
    case 8:                                                                                        \
        action(8);                                                                                 \
        break;                                                                                     \
    case 12:                                                                                       \
        action(12);                                                                                \
        break;                                                                                     \
    case 16:                                                                                       \
        action(16);                                                                                \
        break;                                                                                     \
    case 24:                                                                                       \
        action(24);                                                                                \
        break;                                                                                     \
    case 32:                                                                                       \
        action(32);                                                                                \
        break;                                                                                     \
    case 64:                                                                                       \
        action(64);                                                                                \
        break;                                                                                     \
    default:                                                                                       \
        action(bytes);                                                                             \
    }

#endif
