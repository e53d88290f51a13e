/* Writes 5,000 files of 1 KiB into 50 folders, and reads them all back. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

int main(void) {
    char name[32], content[1024] = {0};
    for (int reading = 0; reading < 2; reading++) {
        for (int i = 0; i < 5000; i++) {
            snprintf(name, sizeof name, "d%d", i / 100);
            if (!reading && i % 100 == 0 && mkdir(name, 0755) != 0) return 1;
            snprintf(name, sizeof name, "d%d/f%d", i / 100, i);
            snprintf(content, sizeof content, "%d", i);
            int file = open(name, reading ? O_RDONLY : O_WRONLY | O_CREAT, 0644);
            ssize_t moved = reading ? read(file, content, sizeof content)
                                    : write(file, content, sizeof content);
            if (moved != sizeof content || close(file) != 0) return 1;
        }
    }
    return 0;
}
