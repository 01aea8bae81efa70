/* The three functions of the Ethos-U core driver that exported code calls. */
#include <stddef.h>
#include <stdint.h>

struct ethosu_driver;
struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *driver);
int ethosu_invoke_v3(struct ethosu_driver *driver, const void *payload, const int size, uint64_t *const bases,
                     const size_t *sizes, const int count, void *user);
